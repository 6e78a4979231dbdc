//! The global arguments that select a cluster and its namespaces.

use std::path::PathBuf;

use crate::{
    admin::session::{SessionOptions, parse_object_name},
    kubernetes::kubeconfig::KubeconfigSelector,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesArgs {
    /// The namespace [default: that of the kubeconfig context]. The operator accepts a
    /// comma-separated list, and watches all namespaces by default
    #[arg(short, long = "namespace", global = true, value_name = "NAME")]
    #[arg(value_delimiter = ',', value_parser = parse_object_name)]
    pub namespaces: Vec<String>,
    /// Search for resources in all namespaces
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current context]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl KubernetesArgs {
    pub fn to_kubeconfig_selector(&self) -> KubeconfigSelector {
        KubeconfigSelector {
            path: self.kubeconfig.clone(),
            context: self.context.clone(),
        }
    }

    /// Returns the options for an administrative command, which uses only the last `--namespace`.
    pub fn to_session_options(&self) -> SessionOptions {
        SessionOptions {
            kubeconfig: self.to_kubeconfig_selector(),
            namespace: self.namespaces.last().cloned(),
            all_namespaces: self.all_namespaces,
        }
    }
}
