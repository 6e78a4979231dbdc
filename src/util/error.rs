//! Inspection of error chains.

use std::error::Error;

/// Returns the innermost error in the chain of `error`.
pub fn find_root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // `io::Error::source` skips the error that it wraps.
    let wrapped = error
        .downcast_ref::<std::io::Error>()
        .and_then(|io_error| Some(io_error.get_ref()? as &(dyn Error + 'static)));
    wrapped
        .or_else(|| error.source())
        .map_or(error, find_root_cause)
}
