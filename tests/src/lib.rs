//! What the end-to-end tests and `mayflow-lab` share. A panic here is a failed test.

pub mod chaos;
pub mod cluster;
pub mod data;
pub mod failover;
pub mod fixture;
pub mod http;
pub mod lambda;
pub mod probe;
pub mod process;
pub mod proxy;
pub mod sandbox;
pub mod scale;
pub mod sim;
pub mod text;
pub mod upgrade;
