//! The flags of the commands that call a server.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use super::values::positive_duration;
use crate::{
    client::{Address, Protocol, Target, Tls, admin},
    tls::{ClientFiles, Identity},
};

pub const DEFAULT_GRPC: &str = "127.0.0.1:8081";

#[derive(clap::Args)]
pub struct Admin {
    /// The server's admin port, as HOST:PORT or a URL
    #[arg(long, short, global = true, value_name = "URL", default_value = admin::Client::DEFAULT_SERVER)]
    server: String,
    /// That server's token, if it asks for one
    #[arg(long, global = true, value_name = "TOKEN", env = "ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
}

impl Admin {
    pub fn client(self) -> Result<admin::Client> {
        admin::Client::new(&self.server, self.admin_token)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Remote {
    /// How long a call may take, such as 20ms. The server is told, as by Envoy
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = positive_duration)]
    pub timeout: Duration,
    /// Use TLS. The flags below imply it
    #[arg(long)]
    tls: bool,
    /// Trust the CAs in this PEM file, besides the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Show this client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The name on the server's certificate [default: the address's host]
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
}

impl Remote {
    pub fn target(&self, address: Address, protocol: Protocol) -> Result<Target> {
        let identity = self.cert.clone().zip(self.key.clone()).map(|(cert, key)| Identity { cert, key });
        let is_secure = self.tls || self.ca.is_some() || identity.is_some() || self.server_name.is_some();
        let files = ClientFiles { identity, ca: self.ca.clone(), ..ClientFiles::default() };
        let tls = is_secure.then(|| Tls { files, server_name: self.server_name.clone() });
        Target::new(address, protocol, tls.as_ref(), self.timeout)
    }
}
