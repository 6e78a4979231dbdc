//! A TCP load balancer that stands in for a Kubernetes Service, and can inject network faults.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::broadcast,
    task::JoinSet,
};

use crate::lab::process::allocate_port;

#[derive(Clone, Copy)]
pub enum NetworkFault {
    /// Both ends see their connection close.
    Disconnect,
    /// Both ends keep their connection, but no more data is forwarded.
    Blackhole,
}

/// Closes its port and its connections when dropped.
pub struct LoadBalancer {
    pub port: u16,
    fault_sender: broadcast::Sender<NetworkFault>,
    _accept_task: JoinSet<()>,
}

impl LoadBalancer {
    /// Forwards each connection to a random one of the loopback `server_ports` that accepts it.
    pub async fn start(server_ports: Vec<u16>) -> Result<Self> {
        let port = allocate_port()?;
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        let fault_sender = broadcast::Sender::new(1);
        let faults = fault_sender.clone();
        let accept_loop = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay_connection(
                    client,
                    server_ports.clone(),
                    faults.subscribe(),
                ));
            }
        };
        Ok(Self {
            port,
            fault_sender,
            _accept_task: JoinSet::from_iter([accept_loop]),
        })
    }

    /// Applies `fault` to the connections that are open now. Later connections are not affected.
    pub fn inject_fault(&self, fault: NetworkFault) {
        let _ = self.fault_sender.send(fault);
    }
}

async fn relay_connection(
    mut client: TcpStream,
    mut server_ports: Vec<u16>,
    mut fault_receiver: broadcast::Receiver<NetworkFault>,
) -> Result<()> {
    fastrand::shuffle(&mut server_ports);
    let addresses: Vec<SocketAddr> = server_ports
        .into_iter()
        .map(|port| ([127, 0, 0, 1], port).into())
        .collect();
    let mut server = TcpStream::connect(addresses.as_slice()).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::select! {
        result = tokio::io::copy_bidirectional(&mut client, &mut server) => {
            result?;
        }
        fault = fault_receiver.recv() => {
            if matches!(fault, Ok(NetworkFault::Blackhole)) {
                std::future::pending::<()>().await;
            }
        }
    }
    Ok(())
}
