//! Each key that holds a password has a `_file` twin, which names a file that holds the value.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::sources::{Sources, Values};
use crate::model::text::trim_pasted;
use crate::{Code, Error, Result};

pub const FILE_SUFFIX: &str = "_file";
const MAX_FILE_BYTES: u64 = 64 << 10;

struct Password {
    section: &'static str,
    name: &'static str,
    /// Whether its section is of no use without it.
    is_required: bool,
}

const PASSWORDS: [Password; 3] = [
    Password { section: "network", name: "proxy", is_required: false },
    Password { section: "outbox", name: "url", is_required: true },
    Password { section: "email", name: "smtp_url", is_required: true },
];

pub fn holds_password(section: &str, name: &str) -> bool {
    PASSWORDS.iter().any(|password| (password.section, password.name) == (section, name))
}

/// `email.smtp_url_file` for `email.smtp_url`, and the other way round.
pub fn twin_of(field: &str) -> Option<String> {
    let (place, name) = field.split_once('.')?;
    let section = place.split('[').next()?;
    match name.strip_suffix(FILE_SUFFIX) {
        Some(name) => holds_password(section, name).then(|| format!("{place}.{name}")),
        None => holds_password(section, name).then(|| format!("{field}{FILE_SUFFIX}")),
    }
}

pub struct Found {
    /// Those that hold a password.
    pub files: Vec<PathBuf>,
    /// Why some could not be read.
    pub unread: Vec<Error>,
}

/// Puts each file's text in place of its name, and leaves out what needs a file that cannot be read.
pub fn read_files(values: &mut Values, sources: &Sources) -> Result<Found> {
    let (mut files, mut unread) = (Vec::new(), Vec::new());
    for password in &PASSWORDS {
        let mut keep = |place: String, section: &mut Value| match password.fill_in(section, &place, sources) {
            Ok(file) => {
                files.extend(file.filter(|_| section[password.name].as_str().is_some_and(has_password)));
                Ok(true)
            }
            Err(error) if error.code == Code::Unavailable => {
                unread.push(sources.blame(error));
                Ok(!password.is_required)
            }
            Err(error) => Err(sources.blame(error)),
        };
        let Some(found) = values.get_mut(password.section) else { continue };
        if let Value::Array(sections) = found {
            for (index, mut section) in std::mem::take(sections).into_iter().enumerate() {
                if keep(format!("{}[{index}]", password.section), &mut section)? {
                    sections.push(section);
                }
            }
        } else if !keep(password.section.to_owned(), found)? {
            values.shift_remove(password.section);
        }
    }
    Ok(Found { files, unread })
}

/// A database's URL may have several hosts or none, which a URL parser refuses.
fn has_password(url: &str) -> bool {
    let rest = url.split_once("://").map_or("", |(_, rest)| rest);
    let query_start = rest.find('/').and_then(|path| Some(path + rest[path..].find('?')?));
    let user = rest[..query_start.unwrap_or(rest.len())].rsplit_once('@').map(|(user, _)| user);
    url.contains("password=") || user.is_some_and(|user| user.contains(':'))
}

impl Password {
    /// Returns the file that the value comes from, unless that is the environment.
    fn fill_in(&self, section: &mut Value, place: &str, sources: &Sources) -> Result<Option<PathBuf>> {
        let Value::Object(section) = section else { return Ok(None) };
        // A null is what the environment has replaced.
        section.retain(|_, value| !value.is_null());
        let twin = format!("{}{FILE_SUFFIX}", self.name);
        let field = format!("{place}.{twin}");
        let Some(given) = section.shift_remove(&twin) else {
            let is_from_file = sources.variable(&format!("{place}.{}", self.name)).is_none();
            return Ok(sources.file().filter(|_| is_from_file).map(Path::to_owned));
        };
        if section.contains_key(self.name) {
            return Err(Error::invalid(&field, format_args!("give `{}` or `{twin}`, not both", self.name)));
        }
        // An error would show the path, and this one would be the password itself.
        let Some(path) = given.as_str().filter(|path| !path.contains("://")) else {
            return Err(Error::invalid(&field, format_args!("give a file's path; a URL goes in `{}`", self.name)));
        };
        let path = Path::new(trim_pasted(path));
        let credential = sources.credentials.as_ref().map(|folder| folder.join(path)).filter(|path| path.exists());
        let path = credential.unwrap_or_else(|| sources.resolve(&field, path));
        section.insert(self.name.to_owned(), read(&path).map_err(|error| error.at(&field))?.into());
        Ok(Some(path))
    }
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text))
        .map_err(|error| Code::Unavailable.error(format_args!("cannot read {}: {error}", path.display())))?;
    match trim_pasted(&text) {
        _ if text.len() as u64 == MAX_FILE_BYTES => Err("is too long for a URL"),
        "" => Err("is empty"),
        url if url.contains('\n') => Err("has several lines; it must hold the URL alone"),
        url => Ok(url.to_owned()),
    }
    .map_err(|problem| Code::Invalid.error(format_args!("{} {problem}", path.display())))
}
