//! What the workers in one vhost share: the broker's clock, a periodic listing of the queues, and
//! the guard for declaring steps.

mod declaration_latency;
mod listing;
mod step_guard;

use std::rc::Rc;

use tokio::sync::watch;

use self::step_guard::StepGuard;
pub use self::{declaration_latency::StepImportance, listing::QueueListing};
use super::{clock::BrokerClock, services::SharedServices};

pub struct Vhost {
    pub name: String,
    pub services: Rc<SharedServices>,
    pub clock: BrokerClock,
    /// The last listing. It is `None` at first, and while the management API cannot be reached.
    pub listing: watch::Sender<Option<Rc<QueueListing>>>,
    pub step_guard: StepGuard,
}

impl Vhost {
    pub fn new(name: &str, services: Rc<SharedServices>) -> Self {
        Self {
            name: name.into(),
            services,
            clock: BrokerClock::default(),
            listing: watch::Sender::new(None),
            step_guard: StepGuard::default(),
        }
    }

    /// Keeps `clock` and `listing` up to date. It never returns.
    pub async fn run_monitors(&self) {
        tokio::join!(
            self.clock.run_sync_loop(&self.services, &self.name),
            listing::run_listing_loop(&self.services.secrets, &self.name, &self.listing),
        );
    }
}
