//! Real servers on loopback (the lab), and clients for the tests, the demo and the benchmark.

pub mod amqp;
pub mod balancer;
pub mod lab;
pub mod management;
pub mod proxy;
pub mod traffic;
pub mod wait;
