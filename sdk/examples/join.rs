//! A reduce-side join: `join USERS ORDERS OUTPUT`.
//!
//! Files whose name starts with `users` hold `id<TAB>name`, and the others `id<TAB>order`. Each order is written as
//! `id<TAB>name<TAB>order`. The user sorts ahead of the orders, so a user with millions of them needs no memory.

use mayflow::{Emitter, MapReduce, Output, Record, Result, Values};

const USER: u8 = 0;
const ORDER: u8 = 1;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Join;

impl MapReduce for Join {
    const NAME: &'static str = "join";
    const GROUP_FIELDS: Option<usize> = Some(1);
    type Key = (u64, u8);
    type Value = str;

    fn map(&mut self, row: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        let (id, rest) = row.text()?.split_once('\t').ok_or("it has no tab")?;
        let is_user = row.file().rsplit('/').next().is_some_and(|name| name.starts_with("users"));
        out.emit((id.parse::<u64>()?, if is_user { USER } else { ORDER }), rest)
    }

    fn reduce(&mut self, _: &(u64, u8), mut rows: Values<'_, Self>, out: &mut Output) -> Result<()> {
        let mut name = None;
        while let Some((&(id, side), text)) = rows.next_entry() {
            match (side, &name) {
                (USER, _) => name = Some(text.to_owned()),
                (_, Some(name)) => out.write(&id, &(name, text))?,
                (_, None) => out.context().count("Join", "ORDERS_WITH_NO_USER", 1),
            }
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    mayflow::main::<Join>()
}
