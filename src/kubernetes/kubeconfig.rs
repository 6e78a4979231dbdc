//! Creates a Kubernetes client from a kubeconfig or from the pod's service account.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// Selects the cluster and the user. If both fields are `None`, the configuration is inferred from
/// the environment, which includes the in-cluster configuration.
#[derive(Clone, Default)]
pub struct KubeconfigSelector {
    /// `None` selects `$KUBECONFIG` or `~/.kube/config`.
    pub path: Option<PathBuf>,
    /// `None` selects the current context.
    pub context: Option<String>,
}

impl KubeconfigSelector {
    /// Loads the configuration and creates a client. It sends no request.
    pub async fn create_client(&self) -> Result<Client> {
        let config = self.load_config().await.map_err(|error| {
            // Omit the error's sources and further lines, because a YAML error quotes the file.
            let message = error.to_string();
            anyhow!(
                "cannot use Kubernetes: {}",
                message.lines().next().unwrap_or_default()
            )
        })?;
        Ok(config.try_into()?)
    }

    async fn load_config(&self) -> Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        match &self.path {
            Some(path) => {
                Ok(Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?)
            }
            None if self.context.is_some() => Ok(Config::from_kubeconfig(&options).await?),
            None => Config::infer().await.map_err(|_| {
                anyhow!("there is no usable kubeconfig; set KUBECONFIG, or pass --kubeconfig")
            }),
        }
    }
}
