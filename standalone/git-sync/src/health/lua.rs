//! Running a health script as Argo CD's `util/lua` does, within limits.
//!
//! Argo CD's gopher-lua is Lua 5.1 with `goto`. Lua 5.2 is the nearest that has `goto`, and its
//! numbers are all floats too. `sandbox.lua` makes up the difference, and closes the ways by which
//! a script could outrun the hook that counts its instructions.

mod pattern;
#[cfg(test)]
mod tests;

use std::{
    cell::Cell,
    rc::Rc,
    time::{Duration, Instant},
};

use mlua::{
    Error, HookTriggers, IntoLua, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table, Value,
    VmState, chunk::ChunkMode,
};
use serde_json::Value as Json;

use self::pattern::{Capture, Pattern};
use super::{Health, HealthStatus};
use crate::spec::HealthScript;

/// About what gopher-lua does in the second that Argo CD allows. Unlike a limit of time, it gives
/// the same answer on a busy machine.
const MAX_STEPS: usize = 20_000_000;
/// For steps that are slow, such as comparing huge strings.
const MAX_TIME: Duration = Duration::from_secs(5);
/// Beside the object itself.
const MAX_MEMORY: usize = 32 << 20;
const STEPS_PER_CHECK: u32 = 100;

pub(super) struct Failure {
    /// It may quote the object.
    pub(super) why: String,
    /// Unlike any other failure, this may not happen again.
    pub(super) is_out_of_time: bool,
}

/// `None` if the script gives the object no health.
pub(super) fn run(script: &HealthScript, object: &Json) -> Result<Option<Health>, Failure> {
    let started = Instant::now();
    evaluate(script, object).map_err(|error| Failure {
        why: describe(&error),
        is_out_of_time: started.elapsed() > MAX_TIME,
    })
}

fn evaluate(script: &HealthScript, object: &Json) -> mlua::Result<Option<Health>> {
    let libraries = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS;
    let lua = Lua::new_with(libraries, LuaOptions::default())?;
    let meter = Rc::new(Meter { steps: Cell::new(0), started: Instant::now() });
    let (for_patterns, for_pcall) = (Rc::clone(&meter), Rc::clone(&meter));
    let search = lua.create_function(move |lua, asked| search(lua, &for_patterns, asked))?;
    let check_limits = lua.create_function(move |_, ()| for_pcall.charge(0))?;
    let sandbox = lua.load(include_str!("lua/sandbox.lua")).set_name("=library");
    let globals: Table = sandbox.call((script.has_open_libs, search, check_limits))?;
    globals.set("obj", to_lua(&lua, object)?)?;

    lua.set_memory_limit(lua.used_memory() + MAX_MEMORY)?;
    lua.set_hook(HookTriggers::new().every_nth_instruction(STEPS_PER_CHECK), move |_, _| {
        meter.charge(STEPS_PER_CHECK as usize).map(|()| VmState::Continue)
    })?;
    let source = script.source.trim_start_matches('\u{feff}');
    let chunk = lua.load(source).set_name("=script").set_mode(ChunkMode::Text);
    match chunk.set_environment(globals).call::<MultiValue>(())?.pop_back() {
        None | Some(Value::Nil) => Ok(None),
        Some(Value::Table(answer)) => read_answer(&answer),
        Some(other) => {
            Err(Error::runtime(format!("it returned a {}, not a table", other.type_name())))
        }
    }
}

struct Meter {
    steps: Cell<usize>,
    started: Instant,
}

impl Meter {
    /// Once this has failed, it always does.
    fn charge(&self, steps: usize) -> mlua::Result<()> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.steps.get() > MAX_STEPS || self.started.elapsed() > MAX_TIME {
            let (millions, seconds) = (MAX_STEPS / 1_000_000, MAX_TIME.as_secs());
            let why = format!("it ran past the limit of {millions} million steps or {seconds} s");
            return Err(Error::runtime(why));
        }
        Ok(())
    }
}

/// `string.find`, from an offset that counts from zero.
fn search(
    lua: &Lua,
    meter: &Meter,
    (text, pattern, from, is_plain): (LuaString, LuaString, usize, bool),
) -> mlua::Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    meter.charge(pattern.len())?;
    let pattern = Pattern::new(&pattern, is_plain)?;
    let Some(found) = pattern.find(&text, from, &|steps| meter.charge(steps))? else {
        return Ok(MultiValue::from_vec(vec![Value::Nil]));
    };
    let captures = found.captures.into_iter().map(|capture| match capture {
        Capture::Text(range) => lua.create_string(&text[range]).map(Value::String),
        Capture::Position(offset) => (offset + 1).into_lua(lua),
    });
    let ends = [found.range.start + 1, found.range.end].map(|end| end.into_lua(lua));
    ends.into_iter().chain(captures).collect()
}

fn to_lua(lua: &Lua, json: &Json) -> mlua::Result<Value> {
    match json {
        Json::Null => Ok(Value::Nil),
        Json::Bool(flag) => flag.into_lua(lua),
        Json::Number(number) => number.as_f64().into_lua(lua),
        Json::String(text) => text.as_str().into_lua(lua),
        Json::Array(items) => {
            let list = lua.create_table()?;
            // gopher-lua appends no nil, so a list has no holes.
            for item in items.iter().filter(|item| !item.is_null()) {
                list.raw_push(to_lua(lua, item)?)?;
            }
            Ok(Value::Table(list))
        }
        Json::Object(fields) => {
            let table = lua.create_table()?;
            for (name, field) in fields {
                table.raw_set(name.as_str(), to_lua(lua, field)?)?;
            }
            Ok(Value::Table(table))
        }
    }
}

fn read_answer(answer: &Table) -> mlua::Result<Option<Health>> {
    if answer.pairs::<Value, Value>().next().is_none() {
        return Ok(None);
    }
    // Argo CD reads the table with Go's JSON decoder, which takes either spelling.
    let field = |names: [&str; 2]| {
        let value = names.iter().find_map(|name| answer.raw_get::<LuaString>(*name).ok());
        value.map(|value| value.to_string_lossy()).unwrap_or_default()
    };
    let word = field(["status", "Status"]);
    match serde_json::from_value(word.as_str().into()).unwrap_or_default() {
        HealthStatus::Unknown if word != "Unknown" => {
            Err(Error::runtime(format!("it returned the status {word:?}, which does not exist")))
        }
        status => Ok(Some(status.because(field(["message", "Message"])))),
    }
}

fn describe(error: &Error) -> String {
    match error {
        Error::CallbackError { cause, .. } => describe(cause),
        Error::MemoryError(_) => format!("it ran past the limit of {} MiB", MAX_MEMORY >> 20),
        Error::RuntimeError(message) | Error::SyntaxError { message, .. } => {
            message.split("\nstack traceback:").next().unwrap_or_default().into()
        }
        other => other.to_string(),
    }
}
