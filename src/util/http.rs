//! Size-limited reads of HTTP response bodies.

/// The first `max_bytes` bytes of a response body.
#[derive(Debug)]
pub struct LimitedBody {
    pub bytes: Vec<u8>,
    /// True if the body is longer than `max_bytes`. The remainder has not been read.
    pub is_truncated: bool,
}

/// Reads at most `max_bytes` bytes of the body of `response`, so that a peer cannot exhaust memory.
pub async fn read_limited_body(
    mut response: reqwest::Response,
    max_bytes: usize,
) -> reqwest::Result<LimitedBody> {
    let capacity = response.content_length().unwrap_or(0).min(max_bytes as u64);
    let mut bytes = Vec::with_capacity(capacity as usize);
    while let Some(chunk) = response.chunk().await? {
        let remaining_bytes = max_bytes - bytes.len();
        if chunk.len() > remaining_bytes {
            bytes.extend_from_slice(&chunk[..remaining_bytes]);
            return Ok(LimitedBody {
                bytes,
                is_truncated: true,
            });
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(LimitedBody {
        bytes,
        is_truncated: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read_body(body: &'static str, max_bytes: usize) -> LimitedBody {
        read_limited_body(axum::http::Response::new(body).into(), max_bytes)
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn body_of_exactly_max_bytes_is_complete() {
        let body = read_body("abcd", 4).await;
        assert_eq!(body.bytes, b"abcd");
        assert!(!body.is_truncated);
    }

    #[tokio::test]
    async fn longer_body_is_truncated_to_max_bytes() {
        let body = read_body("abcde", 4).await;
        assert_eq!(body.bytes, b"abcd");
        assert!(body.is_truncated);
    }
}
