//! The exit status of a command that ran to completion.

use std::process::ExitCode;

/// The result of a command that did not fail. A failure is an `Err`, with exit code 1.
#[derive(Clone, Copy)]
pub enum ExitStatus {
    /// Exit code 0.
    Success,
    /// Exit code 3: the command found a problem, such as an unhealthy resource.
    ProblemFound,
}

impl ExitStatus {
    pub fn from_success(is_success: bool) -> Self {
        if is_success {
            Self::Success
        } else {
            Self::ProblemFound
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(status: ExitStatus) -> Self {
        match status {
            ExitStatus::Success => Self::SUCCESS,
            ExitStatus::ProblemFound => Self::from(3),
        }
    }
}
