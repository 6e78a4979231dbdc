//! Pending messages that another version has stored.

use dormouse::amqp::{
    self,
    codec::{properties::Properties, table},
};

use super::{raw_client::RawClient, *};

test_both_stores!(format_1_is_delivered_and_unknown_format_is_dead_lettered,);

async fn format_1_is_delivered_and_unknown_format_is_dead_lettered(store: Store) -> Result<()> {
    let env = store.create_environment(json!({})).await?;
    let read_fixture = |name: &str| -> Result<Vec<u8>> {
        let text = std::fs::read_to_string(format!("tests/fixtures/{name}.hex"))?;
        Ok(hex::decode(
            text.lines()
                .filter_map(|line| line.split('#').next())
                .collect::<String>()
                .replace(' ', ""),
        )?)
    };
    if store == Store::Ladder {
        let mut bytes = read_fixture("ladder-hop-v1")?.into();
        let mut ladder_message = amqp::Message {
            routing_key: "700ms".into(),
            properties: Properties::decode(&mut bytes)?,
            body: bytes,
        };
        RawClient::new(&env)?
            .publish("dormouse.in.ladder-due", &ladder_message)
            .await?;
        ladder_message
            .properties
            .headers
            .set("x-dormouse-format", table::Field::from_integer(99));
        RawClient::new(&env)?
            .publish("dormouse.in.ladder-due", &ladder_message)
            .await?;
    } else {
        let redis_id = env
            .query_jsonpath(DELAY_QUEUE_RESOURCE, "{.status.redis.id}")
            .await?;
        let record = read_fixture("redis-record-v1")?;
        let mut pipeline = redis::pipe();
        for (message_id, record) in [
            ("order-7", record.clone()),
            ("future", [&[99], &record[1..]].concat()),
        ] {
            pipeline
                .cmd("HSET")
                .arg(format!("dormouse:{{{redis_id}}}:messages"))
                .arg(message_id)
                .arg(record);
            pipeline
                .cmd("ZADD")
                .arg(format!("dormouse:{{{redis_id}}}:due"))
                .arg(1_700_000_000_000_i64)
                .arg(message_id);
        }
        pipeline.exec(&mut redis::Client::open(&*env.lab.redis_url)?.get_connection()?)?;
    }
    let received = env.receive_first(TARGET_QUEUE).await?;
    assert_eq!(
        (
            received.get_body().as_str(),
            received.get_routing_key(),
            received.get_header("x-dormouse-id")
        ),
        ("hello", "remind", Some(&to_long_string("order-7")))
    );
    let dead_letter = env.receive_first(DLQ).await?;
    assert!(
        get_reason_code(&dead_letter) == "unreadable-record"
            && dead_letter.get_body().ends_with("hello")
    );
    Ok(())
}
