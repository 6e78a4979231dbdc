//! Chooses the pages of a sorted listing so that no object is skipped. It does no I/O.
//!
//! The broker paginates by offset, so deleting an object moves every later one towards the pages
//! already read. A skipped object would look deleted. So each page overlaps the previous one, and
//! is accepted only if it contains a name from an accepted page. An object that exists during the
//! whole listing is then in an accepted page.

use std::{collections::HashSet, sync::atomic::AtomicBool};

/// The largest `page_size` that the broker accepts.
const MAX_PAGE_SIZE: usize = 500;
const MIN_PAGE_SIZE: usize = 31;

/// For each listing, true if it was last found too large for one response.
///
/// One response is preferred, because the broker lists and sorts the whole vhost again for every
/// page.
#[derive(Default)]
pub struct PaginationHints {
    pub queues: AtomicBool,
    pub exchanges: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    /// Starts at 1.
    pub page_number: usize,
    pub page_size: usize,
}

impl PageRequest {
    fn get_offset(self) -> usize {
        (self.page_number - 1) * self.page_size
    }
}

/// The progress of one paginated listing.
pub struct Paginator {
    max_page_size: usize,
    /// The offset that the next page must contain, or `None` if the listing is complete.
    next_offset: Option<usize>,
    accepted_names: HashSet<String>,
}

impl Default for Paginator {
    fn default() -> Self {
        Self {
            max_page_size: MAX_PAGE_SIZE,
            next_offset: Some(0),
            accepted_names: HashSet::new(),
        }
    }
}

impl Paginator {
    /// Returns the page that contains `next_offset` and extends furthest, or `None` if the listing
    /// is complete.
    pub fn get_next_request(&self) -> Option<PageRequest> {
        let offset = self.next_offset?;
        let candidates = (1..=self.max_page_size).map(|size| PageRequest {
            page_number: offset / size + 1,
            page_size: size,
        });
        candidates.max_by_key(|request| request.get_offset() + request.page_size)
    }

    /// Halves the page size. Returns false if it is at the minimum.
    pub fn reduce_page_size(&mut self) -> bool {
        let can_reduce = self.max_page_size > MIN_PAGE_SIZE;
        self.max_page_size = MIN_PAGE_SIZE.max(self.max_page_size / 2);
        can_reduce
    }

    /// Records the response to `request`. Returns false if the page must be discarded, because a
    /// gap may precede it.
    pub fn accept_page(
        &mut self,
        request: PageRequest,
        names: &[&str],
        total_count: usize,
    ) -> bool {
        let offset = request.get_offset();
        let overlap = self.max_page_size / 10;
        if offset > 0 && !names.iter().any(|&name| self.accepted_names.contains(name)) {
            self.next_offset = Some(offset.saturating_sub(overlap));
            return false;
        }
        self.accepted_names
            .extend(names.iter().map(ToString::to_string));
        let end_offset = offset + names.len();
        self.next_offset = (end_offset < total_count).then(|| end_offset.saturating_sub(overlap));
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Lists `names`, and calls `mutate` after each request. Returns the names listed and the
    /// number of requests.
    fn list_names(
        mut paginator: Paginator,
        names: &mut BTreeSet<String>,
        mut mutate: impl FnMut(&mut BTreeSet<String>),
    ) -> (BTreeSet<String>, usize) {
        let mut listed_names = BTreeSet::new();
        let mut request_count = 0;
        while let Some(request) = paginator.get_next_request() {
            let page = Vec::from_iter(
                names
                    .iter()
                    .skip(request.get_offset())
                    .take(request.page_size)
                    .map(String::as_str),
            );
            if paginator.accept_page(request, &page, names.len()) {
                listed_names.extend(page.iter().map(ToString::to_string));
            }
            request_count += 1;
            assert!(request_count < 1000, "the listing does not terminate");
            mutate(names);
        }
        (listed_names, request_count)
    }

    fn build_names(count: usize) -> BTreeSet<String> {
        (0..count).map(|index| format!("{index:06}")).collect()
    }

    #[test]
    fn stable_listing_is_complete_at_every_page_size() {
        for count in [0, 1, 500, 501, 5000] {
            for reduction_count in 0..6 {
                let mut paginator = Paginator::default();
                for index in 0..reduction_count {
                    assert_eq!(paginator.reduce_page_size(), index < 4);
                }
                let max_request_count = 1 + 2 * count / paginator.max_page_size;
                let (listed_names, request_count) =
                    list_names(paginator, &mut build_names(count), |_| {});
                assert_eq!(listed_names, build_names(count));
                assert!(
                    request_count <= max_request_count,
                    "{request_count} requests for {count} names"
                );
            }
        }
    }

    #[test]
    fn no_object_is_skipped_while_others_are_deleted_and_created() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut names = build_names(4000);
            let mutate = |names: &mut BTreeSet<String>| {
                let start = random.usize(..4000);
                for index in start..start + random.usize(..400) {
                    names.remove(&format!("{index:06}"));
                }
                names.extend(
                    (0..random.usize(..100)).map(|_| format!("{:06}-new", random.usize(..4000))),
                );
            };
            let (listed_names, _) = list_names(Paginator::default(), &mut names, mutate);
            let skipped_name = names
                .iter()
                .find(|name| !name.ends_with("-new") && !listed_names.contains(*name));
            assert_eq!(skipped_name, None, "seed {seed}");
        }
    }
}
