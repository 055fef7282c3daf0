//! `hooklite import`. It works on the files, since the API never gives a secret back.

use std::path::{Path, PathBuf};

use super::print;
use super::render::printable;
use crate::clock::Clock;
use crate::model::TenantId;
use crate::store::file::{self, Lock};
use crate::store::{Db, Imported, Store};
use crate::{Code, Error, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// A snapshot from `hooklite backup`; what `projects export` prints has no secrets, and will not do
    file: PathBuf,
    /// A project to copy [repeat the flag for more]
    #[arg(long, required = true, value_name = "ID")]
    project_id: Vec<String>,
}

pub fn run(Arguments { file, project_id }: Arguments, database: &Path) -> Result<()> {
    if let Some(left_out) = file::check(&file)? {
        return Err(Code::Invalid.error(format_args!("{left_out} Import a snapshot from `hooklite backup` instead.")));
    }
    let read = |db: Db<'_>, id: &String| {
        let id = TenantId::try_from(id.clone()).map_err(|problem| Error::invalid("--project-id", problem))?;
        db.transfer(&id)?.ok_or_else(|| Code::NotFound.error(format_args!("{} has no project {id}", file.display())))
    };
    let transfers: Vec<_> = file::read_if_up_to_date(&file, |db| project_id.iter().map(|id| read(db, id)).collect())?
        .ok_or_else(|| {
        let problem = "is no snapshot from this version of hooklite; upgrade both daemons, and take a new one";
        Code::Invalid.error(format_args!("{} {problem}", file.display()))
    })?;

    let lock = Lock::acquire(database)?;
    file::check_no_other_client(lock.database())?;
    let store = Store::open(&lock, Clock::default(), Default::default())?;
    let imported: Vec<_> = store.write(|tx| {
        transfers.into_iter().map(|transfer| Ok((transfer.project.id.clone(), tx.import(transfer)?))).collect()
    })?;
    store.close()?;
    for (id, Imported { endpoints, keys, left_out, revoked }) in imported {
        print(format_args!("Imported {}. Endpoints: {endpoints}. Keys: {keys}.\n", printable(id.as_str())))?;
        if revoked > 0 {
            print(format_args!("Keys that are left out, since they were revoked here: {revoked}.\n"))?;
        }
        if left_out > 0 {
            print(format_args!(
                "Left out, since its workspace is here already: {left_out} of that one's endpoints and keys.\n"
            ))?;
        }
    }
    Ok(())
}
