//! Lists the policies, queues, exchanges and bindings of a vhost, also where one response would be
//! too large to buffer.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
};

use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    array_parser::ArrayParser,
    binding::ListedBinding,
    client::{MAX_RESPONSE_MIB, ManagementClient},
    lookup::{QUEUE_DETAILS_QUERY, QueueDetails},
    paginator::Paginator,
};
use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::model::{Binding, Exchange, Policy, Queue},
};

const LIST_ACTION: &str = "list the objects in the vhost";
const QUEUE_QUERY: &str = "?columns=name,type,durable,auto_delete,exclusive,arguments,state,\
    messages,message_bytes,messages_dlx,consumers,policy,messages_ready_high,\
    messages_ready_normal,message_stats.deliver_details.rate,message_stats.redeliver_details.rate";
const EXCHANGE_QUERY: &str =
    "?disable_stats=true&columns=name,type,durable,auto_delete,internal,arguments,messages_delayed";
const BINDING_QUERY: &str = "?columns=source,destination,destination_type,routing_key,arguments";

/// Limits the JSON of one listing over all its pages or chunks, because all resources share the
/// operator's memory.
const MAX_LISTING_MIB: usize = 512;
const MAX_PAGE_REQUESTS: usize = 5000;
/// How much of a streamed response is buffered before it is parsed.
const PARSE_BATCH_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    total_count: usize,
}

impl ManagementClient {
    /// `collection` is `policies` or `operator-policies`.
    pub(super) async fn list_policies(&self, collection: &str) -> Result<Vec<Policy>, Finding> {
        let policies = self
            .fetch_json(&self.build_path(collection, &[]), LIST_ACTION)
            .await?;
        policies.ok_or_else(|| self.describe_missing_vhost())
    }

    pub(super) async fn list_queues(&self) -> Result<BTreeMap<String, Queue>, Finding> {
        self.list_by_name(
            "queues",
            QUEUE_QUERY,
            &self.pagination_hints.queues,
            |queue: &Queue| &queue.name,
        )
        .await
    }

    /// Returns every queue of the vhost by name. It needs only the `management` tag.
    pub async fn list_queue_details(&self) -> Result<BTreeMap<String, QueueDetails>, Finding> {
        let hint = &self.pagination_hints.queues;
        self.list_by_name(
            "queues",
            QUEUE_DETAILS_QUERY,
            hint,
            |queue: &QueueDetails| &queue.name,
        )
        .await
    }

    /// Returns every exchange of the vhost by name.
    pub async fn list_exchanges(&self) -> Result<BTreeMap<String, Exchange>, Finding> {
        let hint = &self.pagination_hints.exchanges;
        self.list_by_name("exchanges", EXCHANGE_QUERY, hint, |exchange: &Exchange| {
            &exchange.name
        })
        .await
    }

    /// Returns the bindings by source, without those of the default exchange.
    ///
    /// The API does not paginate bindings, so the response is parsed while it arrives.
    pub(super) async fn list_bindings(&self) -> Result<BTreeMap<String, Vec<Binding>>, Finding> {
        let path = self.build_path("bindings", &[]) + BINDING_QUERY;
        let mut response = self.start_listing(&path).await?;
        let mut bindings = BTreeMap::<_, Vec<_>>::new();
        let mut parser = ArrayParser::default();
        let mut total_bytes = 0;
        let mut parse_threshold = PARSE_BATCH_BYTES;
        let mut has_ended = false;
        while !has_ended {
            match response
                .chunk()
                .await
                .map_err(|error| self.describe_transport_error(&error))?
            {
                Some(chunk) => {
                    total_bytes += chunk.len();
                    parser.append_chunk(&chunk);
                }
                None => has_ended = true,
            }
            if total_bytes > MAX_LISTING_MIB << 20 {
                return Err(self.describe_oversized_listing("bindings", MAX_LISTING_MIB));
            }
            if parser.get_buffered_byte_count() > MAX_RESPONSE_MIB << 20 {
                return Err(self.describe_oversized_listing("bindings", MAX_RESPONSE_MIB));
            }
            if !has_ended && parser.get_buffered_byte_count() < parse_threshold {
                continue;
            }
            let listed_bindings = parser
                .take_elements::<ListedBinding>()
                .map_err(|_| self.describe_invalid_json())?;
            for binding in listed_bindings
                .into_iter()
                .filter(|binding| !binding.source.is_empty())
            {
                // Most exchanges have one binding.
                bindings
                    .entry(binding.source.clone())
                    .or_insert_with(|| Vec::with_capacity(1))
                    .push(binding.into());
            }
            // An incomplete element is parsed again from its start, so the threshold grows with it.
            parse_threshold = PARSE_BATCH_BYTES + 2 * parser.get_buffered_byte_count();
        }
        if parser.is_complete() {
            Ok(bindings)
        } else {
            Err(self.describe_invalid_json())
        }
    }

    async fn list_by_name<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &str,
        needs_pagination: &AtomicBool,
        get_name: fn(&T) -> &String,
    ) -> Result<BTreeMap<String, T>, Finding> {
        let path = self.build_path(collection, &[]) + query;
        if !needs_pagination.load(Ordering::Relaxed)
            && let Some((items, _)) = self.fetch_listing::<Vec<T>>(&path).await?
        {
            return Ok(items
                .into_iter()
                .map(|item| (get_name(&item).clone(), item))
                .collect());
        }
        needs_pagination.store(true, Ordering::Relaxed);
        let (items, total_bytes) = self.list_in_pages(collection, &path, get_name).await?;
        needs_pagination.store(total_bytes > MAX_RESPONSE_MIB << 20, Ordering::Relaxed);
        Ok(items)
    }

    /// Also returns the approximate size of the listing's JSON in bytes.
    async fn list_in_pages<T: DeserializeOwned>(
        &self,
        collection: &str,
        path: &str,
        get_name: fn(&T) -> &String,
    ) -> Result<(BTreeMap<String, T>, usize), Finding> {
        let mut paginator = Paginator::default();
        let mut items = BTreeMap::new();
        let mut total_bytes = 0;
        for _ in 0..MAX_PAGE_REQUESTS {
            let Some(request) = paginator.get_next_request() else {
                return Ok((items, total_bytes));
            };
            let page_path = format!(
                "{path}&sort=name&page={}&page_size={}",
                request.page_number, request.page_size
            );
            let Some((page, page_bytes)) = self.fetch_listing::<Page<T>>(&page_path).await? else {
                if paginator.reduce_page_size() {
                    continue;
                }
                return Err(self.describe_oversized_listing(collection, MAX_RESPONSE_MIB));
            };
            let names = Vec::from_iter(page.items.iter().map(|item| get_name(item).as_str()));
            if !paginator.accept_page(request, &names, page.total_count) {
                continue;
            }
            // Pages overlap, so only the share of the new items counts.
            let new_item_count = names
                .iter()
                .filter(|&&name| !items.contains_key(name))
                .count();
            total_bytes += page_bytes * new_item_count / names.len().max(1);
            if total_bytes > MAX_LISTING_MIB << 20 {
                return Err(self.describe_oversized_listing(collection, MAX_LISTING_MIB));
            }
            items.extend(
                page.items
                    .into_iter()
                    .map(|item| (get_name(&item).clone(), item)),
            );
        }
        let cause = format!(
            "cannot list the {collection} of vhost {} in {MAX_PAGE_REQUESTS} requests, because \
             they are too many or change too fast",
            self.vhost
        );
        Err(Finding::new(Reason::BrokerError, cause)
            .with_remedy("move some applications to another vhost"))
    }

    /// Returns the parsed response and its size in bytes, or `None` if it is over
    /// [`MAX_RESPONSE_MIB`].
    async fn fetch_listing<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<(T, usize)>, Finding> {
        let response = self.start_listing(path).await?;
        let Some(body) = self.read_body(response, MAX_RESPONSE_MIB).await? else {
            return Ok(None);
        };
        Ok(Some((self.parse_json(&body)?, body.len())))
    }

    /// Returns a successful response, whose body has not been read.
    async fn start_listing(&self, path: &str) -> Result<reqwest::Response, Finding> {
        let response = self
            .send_checked(Method::GET, path, None, LIST_ACTION)
            .await?;
        response.ok_or_else(|| self.describe_missing_vhost())
    }

    fn describe_missing_vhost(&self) -> Finding {
        let cause = format!(
            "vhost {} does not exist on {}",
            self.vhost, self.credentials.management_url
        );
        Finding::new(Reason::VhostNotFound, cause).with_remedy("create it")
    }

    fn describe_oversized_listing(&self, collection: &str, limit_mib: usize) -> Finding {
        let cause = format!(
            "the listing of the {collection} in vhost {} exceeds the limit of {limit_mib} MiB",
            self.vhost
        );
        let remedy = format!(
            "delete unused {collection}, shorten their arguments, or move some applications to \
             another vhost"
        );
        Finding::new(Reason::BrokerError, cause).with_remedy(remedy)
    }
}
