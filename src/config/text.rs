//! The text of an input file, in whatever encoding an editor saved it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::folders;
use crate::disk;
use crate::error::{Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads an input file of at most 1 MiB. It may be a pipe.
pub fn read_text(path: &Path) -> Result<String> {
    read_opened(File::open(path), path)
}

/// Reads a file that was found in a folder, where a pipe would have no writer and block for ever.
pub fn read_regular_text(path: &Path) -> Result<String> {
    folders::refuse_dangling_link(path)?;
    read_opened(disk::open_regular(path), path)
}

fn read_opened(file: io::Result<File>, path: &Path) -> Result<String> {
    let shown = path.display();
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::config(format!("cannot read {shown}: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let problem = format!("{shown}: larger than 1 MiB");
        return Err(Error::config(problem).fix("check that this is the right file"));
    }
    let text = decode(&bytes).map_err(|error| error.at(shown))?;
    Ok(text.into_owned())
}

/// UTF-8, or whatever a byte-order mark announces.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Error::config("not UTF-8 text").fix("save it as UTF-8")),
    }
}
