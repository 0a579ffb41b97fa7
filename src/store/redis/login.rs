//! The user and password that a connection logs in with.

use std::{fmt, path::PathBuf};

use crate::store::{Failure, FailureKind};

#[derive(Clone, Default)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<Password>,
}

/// Shows nothing, since a user name can be the first half of a password that has a colon in it.
impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login")
    }
}

#[derive(Clone)]
pub enum Password {
    Text(String),
    /// Read again and again, so that it can be rotated.
    File(PathBuf),
}

/// The arguments of `AUTH`.
#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub username: Option<String>,
    pub password: Option<String>,
}

impl Credentials {
    /// Reads `PASSWORD` or `USER:PASSWORD`.
    fn split(text: &str) -> Self {
        let (username, password) = text.split_once(':').unwrap_or(("", text));
        Self {
            username: Some(username.to_owned()).filter(|name| !name.is_empty()),
            password: Some(password.to_owned()),
        }
    }
}

impl Login {
    /// Reads `PASSWORD` or `USER:PASSWORD`.
    pub fn split(text: &str) -> Self {
        let Credentials { username, password } = Credentials::split(text);
        Self { username, password: password.map(Password::Text) }
    }

    /// What to try first, and what second. A file with a colon may hold a password or `USER:PASSWORD`, and
    /// only Redis can tell. The password goes first, because Redis logs the name of a user that it refuses.
    pub(super) async fn credentials(&self) -> Result<(Credentials, Option<Credentials>), Failure> {
        let whole = |password: Option<&str>| Credentials {
            username: self.username.clone(),
            password: password.map(Into::into),
        };
        let path = match &self.password {
            None => return Ok((whole(None), None)),
            Some(Password::Text(password)) => return Ok((whole(Some(password)), None)),
            Some(Password::File(path)) => path,
        };
        let text = tokio::fs::read_to_string(path).await.map_err(|error| {
            Failure::unsent(FailureKind::Login, format!("cannot read the password file {}: {error}", path.display()))
        })?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        let is_other_user = |split: &Credentials| self.username.is_some() && split.username != self.username;
        let split = text.contains(':').then(|| Credentials::split(text)).filter(|split| !is_other_user(split));
        Ok((whole(Some(text)), split))
    }
}
