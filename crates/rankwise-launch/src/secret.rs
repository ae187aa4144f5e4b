//! Where a job's secret comes from.

use std::io::Read;
use std::path::Path;

use rankwise_proto::handshake::Secret;
use rankwise_transport::random;

use crate::BootstrapError;
use crate::environment::Environment;
use crate::variables::{SECRET, SECRET_FILE};

/// The longest file that is taken for a secret.
const MAX_FILE_LEN: usize = 64 << 10;

pub(crate) fn generate() -> Result<Secret, BootstrapError> {
    random().map(Secret::from_bytes).map_err(BootstrapError::while_trying("generate a secret"))
}

/// The secret that the user gave, if any.
pub(crate) fn given(environment: &Environment) -> Result<Option<Secret>, BootstrapError> {
    let (name, text) = match (environment.text(SECRET)?, environment.raw(SECRET_FILE)) {
        (None, None) => return Ok(None),
        (Some(text), None) => (SECRET, text.to_owned()),
        (None, Some(path)) => (SECRET_FILE, read(path.as_ref())?),
        (Some(_), Some(_)) => {
            let problem = format!("is set, and so is {SECRET_FILE}; keep one of them");
            return Err(BootstrapError::variable(SECRET, problem));
        }
    };
    let secret = Secret::from_text(&text);
    secret
        .map(Some)
        .map_err(|error| BootstrapError::variable(name, format!("is of no use: {error}")))
}

/// The secret that the user gave, where nothing could carry a generated one safely.
pub(crate) fn required(environment: &Environment) -> Result<Secret, BootstrapError> {
    given(environment)?.ok_or_else(|| {
        let problem = format!(
            "is not set; give every rank the same secret (`openssl rand -hex 32` makes one), \
             there or in a file named by {SECRET_FILE}"
        );
        BootstrapError::variable(SECRET, problem)
    })
}

fn read(path: &Path) -> Result<String, BootstrapError> {
    let mut text = String::new();
    let file = std::fs::File::open(path);
    let problem = match file.and_then(|f| f.take(MAX_FILE_LEN as u64 + 1).read_to_string(&mut text))
    {
        Ok(..=MAX_FILE_LEN) => return Ok(text),
        Ok(_) => format!("is longer than {MAX_FILE_LEN} bytes"),
        Err(error) => format!("cannot be read as text: {error}"),
    };
    Err(BootstrapError::variable(SECRET_FILE, format!("names {}, which {problem}", path.display())))
}
