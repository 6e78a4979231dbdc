//! Moves exchanges from the delayed-message plugin to a gateway, and back.

mod assessment;
mod plugin_counts;
mod progress;
mod replacement;
mod report;
mod request;

pub use self::{
    progress::fetch_progress,
    replacement::{finish_migration, roll_back_migration},
    report::{ExchangeProgress, MigrationReport, MigrationState, PluginState},
    request::MigrationRequest,
};
