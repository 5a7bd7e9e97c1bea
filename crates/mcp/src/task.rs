//! A call that the server runs as an MCP task: it answers with a handle, and the outcome is fetched.

use crate::{json::Members, response::Response};

/// The request whose response may end a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    /// The call itself. In 2025-11-25 it gets a handle only if it has asked for one.
    Call { asks_for_task: bool },
    /// `tasks/result`, whose response is the outcome.
    TaskResult,
    /// `tasks/get` or `tasks/cancel`. After 2025-11-25 a status has the outcome inside it.
    TaskStatus,
}

pub(crate) const METHODS: [(&str, Via); 3] = [
    ("tasks/result", Via::TaskResult),
    ("tasks/get", Via::TaskStatus),
    ("tasks/cancel", Via::TaskStatus),
];

impl Via {
    /// The task's id, if `response` is a handle and nothing that a client could take for output.
    pub(crate) fn handle(self, response: &Response) -> Option<String> {
        let Self::Call { asks_for_task } = self else { return None };
        let result = response.members();
        let id = if result.read::<String>("resultType").is_some_and(|it| it == "task") {
            result.read("taskId")?
        } else if asks_for_task {
            result.read::<Members<'_>>("task")?.read("taskId")?
        } else {
            return None;
        };
        let has = |name| result.get(name).is_some_and(|it| !matches!(it.get(), "null" | "[]"));
        (!["content", "structuredContent", "result"].into_iter().any(has)).then_some(id)
    }
}

/// Whether a task's status says that it was cancelled.
pub(crate) fn is_cancelled(status: &Response) -> bool {
    status.members().read::<String>("status").is_some_and(|it| it == "cancelled")
}
