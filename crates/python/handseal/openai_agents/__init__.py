"""The OpenAI Agents SDK's handoffs and sub-agents as signed handoffs. Extra: `openai-agents`.

It changes no agent and sets no input filter: it adds run hooks to each guarded call of `Runner`.
"""

from ._runner import SignedRun, SignedRunner

__all__ = ["SignedRun", "SignedRunner"]
