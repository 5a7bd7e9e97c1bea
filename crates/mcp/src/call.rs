//! A `tools/call`, and the bytes that are signed for it.

use handseal::handoff::ToolName;

use crate::{
    json::{Members, Repeated, canonical, raw},
    meta::META,
};

pub(crate) struct Call<'a> {
    pub(crate) params: Members<'a>,
    pub(crate) tool: ToolName,
    /// Its arguments. With further params, as in a retry with `inputResponses`, the array of the
    /// arguments and those. Each SDK adds to `_meta`, so that is left out.
    pub(crate) task: String,
}

impl<'a> Call<'a> {
    pub(crate) fn parse(params: Members<'a>) -> Result<Self, String> {
        params.check_names(&["name", "arguments"])?;
        let name: String = params.read("name").ok_or("a call has its tool's name, as a string")?;
        let tool = ToolName::try_from(name).map_err(|error| error.to_string())?;
        let none = raw(&Members::default());
        let arguments = params.get("arguments").filter(|it| it.get() != "null").unwrap_or(&none);
        if !arguments.get().starts_with('{') {
            return Err("a call's arguments are an object".into());
        }
        let rest = params.clone().without(|name| ["name", "arguments", META].contains(&name));
        let task = if rest.is_empty() {
            canonical(arguments)
        } else {
            canonical(&raw(&(arguments, rest)))
        };
        let task = task.map_err(|Repeated| "a member of the call's arguments is repeated")?;
        Ok(Self { params, tool, task })
    }
}
