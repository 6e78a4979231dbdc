//! Parses the DNS names of Services and their pods.

/// The parts of `[<pod>.]<service>[.<namespace>[.svc[.<cluster domain>]]]`.
#[derive(Debug, PartialEq)]
pub struct ServiceDnsName<'a> {
    pub pod: Option<&'a str>,
    pub service: &'a str,
    pub namespace: Option<&'a str>,
}

impl<'a> ServiceDnsName<'a> {
    /// Returns `None` if `host` cannot be the name of a Service or of one of its pods.
    pub fn parse(host: &'a str) -> Option<Self> {
        let labels: Vec<_> = host.trim_end_matches('.').split('.').collect();
        if !labels.iter().copied().all(is_dns_label) {
            return None;
        }
        match labels[..] {
            [service] if service != "localhost" => Some(Self {
                pod: None,
                service,
                namespace: None,
            }),
            [service, namespace] | [service, namespace, "svc", ..] => Some(Self {
                pod: None,
                service,
                namespace: Some(namespace),
            }),
            [pod, service, namespace] | [pod, service, namespace, "svc", ..] => Some(Self {
                pod: Some(pod),
                service,
                namespace: Some(namespace),
            }),
            _ => None,
        }
    }
}

fn is_dns_label(label: &str) -> bool {
    !label.is_empty()
        && label
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_label_is_a_service_without_a_namespace() {
        let expected = ServiceDnsName {
            pod: None,
            service: "mq",
            namespace: None,
        };
        assert_eq!(ServiceDnsName::parse("mq"), Some(expected));
    }

    #[test]
    fn cluster_domain_is_optional() {
        for host in ["mq.prod", "mq.prod.svc", "mq.prod.svc.cluster.local."] {
            let expected = ServiceDnsName {
                pod: None,
                service: "mq",
                namespace: Some("prod"),
            };
            assert_eq!(ServiceDnsName::parse(host), Some(expected), "{host}");
        }
    }

    #[test]
    fn label_before_the_service_is_a_pod() {
        let expected = ServiceDnsName {
            pod: Some("mq-0"),
            service: "nodes",
            namespace: Some("prod"),
        };
        assert_eq!(
            ServiceDnsName::parse("mq-0.nodes.prod.svc.cluster.local"),
            Some(expected)
        );
    }

    #[test]
    fn names_that_cannot_be_services_are_rejected() {
        for host in ["localhost", "a.b.example.com", "a/b"] {
            assert_eq!(ServiceDnsName::parse(host), None, "{host}");
        }
    }
}
