//! The file and the environment: merging them, and saying which of them an error comes from.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ::config::{File, FileFormat, ValueKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::environment::{self, Variable};
use super::{Document, passwords, unquoted, user_folders};
use crate::error::Context;
use crate::{Code, Error, Result};

const SYSTEM_CONFIG: &str = "/etc/hooklite/config.toml";

pub type Values = serde_json::Map<String, Value>;

pub struct Sources {
    /// Its absolute path, and its text.
    file: Option<(PathBuf, String)>,
    variables: Vec<Variable>,
    /// Where systemd has put the service's credentials.
    pub credentials: Option<PathBuf>,
}

impl Sources {
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let usual =
            [user_folders().map(|folders| folders.config_dir().join("config.toml")), Some(SYSTEM_CONFIG.into())];
        // A file that we may not look at is an error, not a reason to use another database.
        let found =
            || usual.into_iter().flatten().find(|path| path.try_exists().unwrap_or(path == Path::new(SYSTEM_CONFIG)));
        let file = given.map(Path::to_owned).or_else(found).map(|path| read(&path)).transpose()?;
        Self::new(file, std::env::vars_os())
    }

    pub fn new(file: Option<(PathBuf, String)>, all: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let all: Vec<_> = all.into_iter().collect();
        let credentials = all.iter().find(|(name, _)| name == "CREDENTIALS_DIRECTORY").map(|(_, path)| path.into());
        Ok(Self { file, variables: environment::read(&all)?, credentials })
    }

    pub fn without_variables(self) -> Self {
        Self { variables: Vec::new(), ..self }
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_ref().map(|(path, _)| path.as_path())
    }

    pub fn merge(&self) -> Result<Values> {
        const CANNOT: &str = "cannot read the config";
        let mut builder = ::config::Config::builder();
        if let Some((path, text)) = &self.file {
            // The library's own error would quote the line.
            Document::parse(text).map_err(|error| from_source(path.display(), &error))?;
            builder = builder.add_source(File::from_str(text, FileFormat::Toml));
        }
        for Variable { field, value, .. } in &self.variables {
            builder = builder.set_override(field, value.clone()).context(CANNOT)?;
            // A password from the environment replaces the file's, in whichever form each is given.
            if let Some(twin) = passwords::twin_of(field).filter(|twin| self.variable(twin).is_none()) {
                builder = builder.set_override(twin, ValueKind::Nil).context(CANNOT)?;
            }
        }
        builder.build().and_then(::config::Config::try_deserialize).context(CANNOT)
    }

    /// The library could do this too, but would take `2.5` for a whole number and `5` for true.
    pub fn deserialize<T: DeserializeOwned>(&self, values: Values) -> Result<T> {
        serde_path_to_error::deserialize(Value::Object(values))
            .map_err(|error| self.blame(Error::invalid(&error.path().to_string(), describe(error.inner()))))
    }

    /// Adds the variable, or the file and the line, that the error's field comes from.
    pub fn blame(&self, error: Error) -> Error {
        let field = error.field.as_deref().unwrap_or_default();
        let within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        if let Some(variable) = self.variables.iter().find(|variable| within(field, &variable.field)) {
            return from_source(&variable.name, &error);
        }
        let in_file = self.file.as_ref().and_then(|(path, text)| Some((path, Document::parse(text).ok()?)));
        let placed = in_file.map(|(path, document)| (path, document.place(error.clone())));
        let section = field.split(['.', '[']).next().unwrap_or_default();
        match (placed, self.variables.iter().find(|variable| within(&variable.field, section))) {
            (Some((path, placed)), _) if placed != error => from_source(path.display(), &placed),
            // Only the environment has this section.
            (_, Some(variable)) => from_source(&variable.name, &error),
            _ => error,
        }
    }

    /// A path from the file is relative to that, and one from the environment to the working folder.
    pub fn resolve(&self, field: &str, path: &Path) -> PathBuf {
        match self.variable(field) {
            Some(_) => std::env::current_dir().unwrap_or_default().join(beside(None, path)),
            None => beside(self.file(), path),
        }
    }

    pub fn variable(&self, field: &str) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.field == field)
    }
}

/// `path` as it is meant in `file`.
pub fn beside(file: Option<&Path>, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => file.and_then(Path::parent).unwrap_or(Path::new("")).join(path),
    }
}

fn read(path: &Path) -> Result<(PathBuf, String)> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        let mend =
            if error.kind() == ErrorKind::PermissionDenied { "; use sudo, or give your own --config" } else { "" };
        Code::Unavailable.error(format_args!("cannot read the config {}: {error}{mend}", path.display()))
    })?;
    Ok((std::path::absolute(path).context("cannot find the config's folder")?, text))
}

fn from_source(source: impl std::fmt::Display, error: &Error) -> Error {
    error.code.error(format_args!("{source}: {error}"))
}

fn describe(error: &serde_json::Error) -> String {
    let problem = error.to_string();
    // TOML has no null. It stands for a number that the environment has skipped.
    if problem.starts_with("invalid type: null") {
        return "it is missing; number the sections from 0, without a gap".to_owned();
    }
    unquoted(&problem).replace("usize", "a whole number")
}
