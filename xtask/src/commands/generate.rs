//! `cargo xtask generate`: writes the CRDs and the plain manifests that derive from the source.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use xtask::lab::{get_repository_root, process::capture_stdout, tools};

use super::cargo;

const NAMESPACE_MANIFEST: &str = "\
apiVersion: v1
kind: Namespace
metadata:
  name: dormouse
  labels: {pod-security.kubernetes.io/enforce: restricted}
";

/// With `check_only`, it writes nothing, and fails if a file is stale.
pub async fn generate_files(check_only: bool) -> Result<()> {
    let write_or_check = |relative_path: &str, source_path: &str, body: &str| {
        let path = get_repository_root().join(relative_path);
        let contents = format!("# Generated from {source_path} by `cargo xtask generate`.\n{body}");
        if check_only {
            let is_current = fs::read_to_string(path)? == contents;
            ensure!(
                is_current,
                "{relative_path} is stale: run `cargo xtask generate`"
            );
            return Ok(());
        }
        Ok(fs::write(path, contents)?)
    };
    let binary = cargo::build_binary("dormouse", "dev").await?;
    let crds = capture_stdout(Command::new(binary).arg("crds"))?;
    write_or_check("crds/dormouse.dev.yaml", "src/api", &crds)?;
    let crd_template = format!("{{{{- if .Values.crds.install }}}}\n{crds}{{{{- end }}}}\n");
    write_or_check(
        "charts/dormouse/templates/crds.yaml",
        "src/api",
        &crd_template,
    )?;

    let template_flags =
        ["rbac", "user-roles", "operator"].map(|name| format!("--show-only=templates/{name}.yaml"));
    let mut helm = tools::build_default_helm_command()?;
    let operator_manifests = capture_stdout(helm.arg("--namespace=dormouse").args(template_flags))?;
    write_or_check(
        "deploy/operator.yaml",
        "charts/dormouse",
        &format!("{NAMESPACE_MANIFEST}{operator_manifests}"),
    )
}
