//! Derived profiles.

use super::sql::Json;
use super::{Db, Tx};
use crate::profile::{Profile, builtin, builtins};
use crate::{Code, Error, Result};

impl Db<'_> {
    pub fn profile(self, name: &str) -> Result<Option<Profile>> {
        match builtin(name) {
            Some(profile) => Ok(Some(profile.clone())),
            None => self
                .one("SELECT definition FROM profiles WHERE name = ?1", [name], |row| Ok(row.get::<_, Json<_>>(0)?.0)),
        }
    }

    /// The profile that a caller named in `field`.
    pub fn named_profile(self, field: &str, name: &str) -> Result<Profile> {
        self.profile(name)?.ok_or_else(|| Error::invalid(field, "no profile has that name; see profiles.list"))
    }

    /// The built-in ones, then the rest by name.
    pub fn profiles(self) -> Result<Vec<Profile>> {
        let derived = self.column::<Json<Profile>>("SELECT definition FROM profiles ORDER BY name", [])?;
        Ok(builtins().iter().cloned().chain(derived.into_iter().map(|json| json.0)).collect())
    }

    fn endpoints_using(self, profile: &str) -> Result<Vec<crate::model::EndpointId>> {
        self.column("SELECT serial FROM endpoints WHERE profile = ?1 AND state != 'deleted'", [profile])
    }
}

impl Tx<'_> {
    pub fn save_profile(&mut self, profile: &Profile) -> Result<()> {
        let users = self.endpoints_using(&profile.name)?;
        if !users.is_empty() && self.profile(&profile.name)?.is_some_and(|old| old.scheme != profile.scheme) {
            let problem =
                "endpoints use this profile, and their secrets would stop verifying; save it under a new name";
            return Err(Code::Conflict.error(problem).at("extends"));
        }
        self.run("REPLACE INTO profiles VALUES (?1, ?2)", (&profile.name, Json(profile)))?;
        users.into_iter().for_each(|endpoint| self.endpoint_changed(endpoint));
        Ok(())
    }

    pub fn delete_profile(&mut self, name: &str) -> Result<()> {
        let refuse = |problem| Err(Code::Conflict.error(problem).at("name"));
        if builtin(name).is_some() {
            return refuse("a built-in profile cannot be deleted");
        }
        if !self.endpoints_using(name)?.is_empty() {
            return refuse("endpoints use this profile; delete them first");
        }
        if self
            .value("SELECT EXISTS (SELECT 1 FROM passes WHERE profile = ?1 AND expires_at > ?2)", (name, self.now))?
        {
            return refuse("links or sign-ins use this profile; revoke them, or wait until they expire");
        }
        match self.run("DELETE FROM profiles WHERE name = ?1", [name])? {
            0 => Err(Error::not_found("name", "profile")),
            _ => Ok(()),
        }
    }
}
