//! Converts a broker user to and from the management API's JSON. It does no I/O.
//!
//! From RabbitMQ 4.4 the API does not return `password_hash`, which shows whether a scheduler's
//! user has the password in its Secret. So the hash is also stored in a tag. The password is
//! random, so its hash does not reveal it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::rabbitmq::model::User;

const HASH_TAG_PREFIX: &str = "dormouse-password-hash:";

/// A user in the JSON format of the management API.
#[derive(Deserialize)]
pub struct UserResponse {
    name: String,
    tags: Vec<String>,
    /// Returned before RabbitMQ 4.4.
    password_hash: Option<String>,
    /// Returned from RabbitMQ 4.4.
    #[serde(default)]
    has_password: bool,
}

impl From<UserResponse> for User {
    fn from(mut response: UserResponse) -> Self {
        let tagged_hash = response
            .tags
            .iter()
            .find_map(|tag| tag.strip_prefix(HASH_TAG_PREFIX))
            .map(str::to_owned);
        response
            .tags
            .retain(|tag| !tag.starts_with(HASH_TAG_PREFIX));
        let password_hash = response
            .password_hash
            .or(tagged_hash.filter(|_| response.has_password));
        Self {
            name: response.name,
            password_hash: password_hash.unwrap_or_default(),
            tags: response.tags,
        }
    }
}

/// Returns the body of `PUT /api/users/{name}`.
pub fn build_request_body(user: &User) -> Value {
    let mut tags = user.tags.clone();
    tags.push(format!("{HASH_TAG_PREFIX}{}", user.password_hash));
    json!({
        "password_hash": user.password_hash,
        "hashing_algorithm": "rabbit_password_hashing_sha256",
        "tags": tags.join(","),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_hash_comes_from_the_broker_or_else_from_the_tag() {
        let user = User {
            name: "scheduler".into(),
            password_hash: "a+b/c=".into(),
            tags: vec!["dormouse".into()],
        };
        let body = build_request_body(&user);
        let parse_response = |mut response: Value| {
            response["name"] = "scheduler".into();
            response["tags"] = body["tags"].as_str().unwrap().split(',').collect();
            User::from(serde_json::from_value::<UserResponse>(response).unwrap())
        };
        assert_eq!(parse_response(json!({"password_hash": "a+b/c="})), user);
        assert_eq!(parse_response(json!({"has_password": true})), user);
        assert_eq!(
            parse_response(json!({"password_hash": "changed"})).password_hash,
            "changed"
        );
        assert_eq!(
            parse_response(json!({"has_password": false})).password_hash,
            ""
        );
    }
}
