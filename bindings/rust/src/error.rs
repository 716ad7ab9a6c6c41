//! Errors, and the conversion of a panic into one.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sys::*;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorKind {
    /// None of the others, such as a panic.
    Failed = FRL_ERROR_FAILED,
    /// A wrong name, dtype, shape, attribute or value.
    InvalidArgument = FRL_ERROR_INVALID_ARGUMENT,
    /// A missing file, plugin, op, pass or device.
    NotFound = FRL_ERROR_NOT_FOUND,
    /// A name that has an owner.
    AlreadyExists = FRL_ERROR_ALREADY_EXISTS,
    /// Valid, but nothing that is loaded can do it.
    Unsupported = FRL_ERROR_UNSUPPORTED,
    /// The system's memory, or the context's limit, is used up.
    OutOfMemory = FRL_ERROR_OUT_OF_MEMORY,
    /// A file could not be read or written.
    Io = FRL_ERROR_IO,
    /// A file that is not what it should be.
    Corrupt = FRL_ERROR_CORRUPT,
    /// The caller cancelled the run.
    Cancelled = FRL_ERROR_CANCELLED,
    /// A plugin that cannot be loaded or that broke its contract.
    Plugin = FRL_ERROR_PLUGIN,
    /// A run that took longer than its timeout.
    TimedOut = FRL_ERROR_TIMED_OUT,
}

impl ErrorKind {
    pub(crate) fn from_code(code: i32) -> Self {
        use ErrorKind::*;
        [InvalidArgument, NotFound, AlreadyExists, Unsupported, OutOfMemory, Io, Corrupt, Cancelled, Plugin, TimedOut]
            .into_iter()
            .find(|&kind| kind as i32 == code)
            .unwrap_or(Failed)
    }
}

/// An error of Ferrule or of a plugin. Its message says where it happened, and ends with that of its cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error for a plugin to return. The host adds which node or pass it came from.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

/// Returns an [`ErrorKind::InvalidArgument`] with a formatted message, unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
        } else {
            return Err($crate::Error::new($crate::ErrorKind::InvalidArgument, format!($($message)+)));
        }
    };
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// Runs `body`, and turns a panic into an error with its message.
pub(crate) fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        let error = Error::new(ErrorKind::Failed, format!("panicked: {}", message.unwrap_or("with no message")));
        // Dropping the payload may panic too.
        catch_unwind(AssertUnwindSafe(|| drop(payload))).unwrap_or_else(std::mem::forget);
        Err(error)
    })
}
