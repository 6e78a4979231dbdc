//! Locates a RabbitMQ installation: one from conda-forge, or the one in `DORMOUSE_LAB_RABBITMQ`.

use std::{
    env,
    ffi::OsString,
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::tools::{EXTERNAL_RABBITMQ_ENV_VAR, RabbitMqVersion, get_external_rabbitmq_directory};

/// The version number of a RabbitMQ installation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReleaseVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl fmt::Display for ReleaseVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

pub struct RabbitMqInstallation {
    /// Contains `rabbitmq-server` and `rabbitmqctl`.
    pub script_directory: PathBuf,
    /// Contains `erl` and `epmd`.
    pub erlang_directory: PathBuf,
    pub plugin_directory: PathBuf,
    /// The exact version of RabbitMQ that is installed.
    pub release: ReleaseVersion,
}

impl RabbitMqInstallation {
    /// Installs the conda-forge packages for `version` first, if they are needed and not cached.
    pub fn find_or_install(version: RabbitMqVersion) -> Result<Self> {
        if version == RabbitMqVersion::External {
            let directory = get_external_rabbitmq_directory()
                .with_context(|| format!("{EXTERNAL_RABBITMQ_ENV_VAR} is not set"))?;
            return Self::find_external(&directory).with_context(|| {
                format!(
                    "{EXTERNAL_RABBITMQ_ENV_VAR}={} is not a RabbitMQ installation; \
                     set it to the directory that contains sbin/ and plugins/",
                    directory.display()
                )
            });
        }
        let bin_directory = version.get_packages().ensure_bin_directory()?;
        let plugin_directory = bin_directory.join("../lib/rabbitmq/plugins");
        Ok(Self {
            release: read_release_version(&plugin_directory)?,
            script_directory: bin_directory.clone(),
            erlang_directory: bin_directory,
            plugin_directory,
        })
    }

    fn find_external(directory: &Path) -> Result<Self> {
        let directory = directory.canonicalize()?;
        let script_directory = directory.join("sbin");
        ensure!(
            script_directory.join("rabbitmq-server").is_file(),
            "sbin/rabbitmq-server does not exist"
        );
        let plugin_directory = directory.join("plugins");
        let release = read_release_version(&plugin_directory)?;
        let erlang_directory = match find_erlang_on_path() {
            Some(directory) => directory,
            None => RabbitMqVersion::External
                .get_packages()
                .ensure_bin_directory()?,
        };
        Ok(Self {
            script_directory,
            erlang_directory,
            plugin_directory,
            release,
        })
    }

    /// Returns `PATH` with this installation's scripts and Erlang runtime in front.
    pub fn build_search_path(&self) -> Result<OsString> {
        let inherited_path = env::var_os("PATH").unwrap_or_default();
        let installation_directories =
            [self.script_directory.clone(), self.erlang_directory.clone()];
        Ok(env::join_paths(
            installation_directories
                .into_iter()
                .chain(env::split_paths(&inherited_path)),
        )?)
    }
}

fn find_erlang_on_path() -> Option<PathBuf> {
    let has_erlang = |directory: &PathBuf| {
        ["erl", "epmd"]
            .iter()
            .all(|program| directory.join(program).is_file())
    };
    env::split_paths(&env::var_os("PATH")?).find(has_erlang)
}

/// Reads the version from the name of the `rabbit` application in `plugin_directory`.
fn read_release_version(plugin_directory: &Path) -> Result<ReleaseVersion> {
    let entries = fs::read_dir(plugin_directory)
        .with_context(|| format!("cannot list {}", plugin_directory.display()))?;
    entries
        .flatten()
        .find_map(|entry| parse_release_version(entry.file_name().to_str()?))
        .with_context(|| {
            format!(
                "{} contains no rabbit-<version>",
                plugin_directory.display()
            )
        })
}

fn parse_release_version(file_name: &str) -> Option<ReleaseVersion> {
    let version = file_name.strip_prefix("rabbit-")?;
    let mut numbers = version
        .split(|character: char| !character.is_ascii_digit())
        .map(str::parse);
    let mut next_number = || numbers.next()?.ok();
    Some(ReleaseVersion {
        major: next_number()?,
        minor: next_number()?,
        patch: next_number()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn release_is_parsed_only_from_the_rabbit_application() {
        for file_name in [
            "rabbit-4.3.12",
            "rabbit-4.3.12.ez",
            "rabbit-4.3.12-rc.1",
            "rabbit-4.3.12+7.gabc",
        ] {
            assert_eq!(
                parse_release_version(file_name),
                Some(ReleaseVersion {
                    major: 4,
                    minor: 3,
                    patch: 12
                }),
                "{file_name}"
            );
        }
        for file_name in ["rabbit_common-4.3.12", "ra-3.2.0", "rabbit-main"] {
            assert_eq!(parse_release_version(file_name), None, "{file_name}");
        }
    }
}
