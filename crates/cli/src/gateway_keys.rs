//! Lets a change of keys at the owner reach a gateway.

use anyhow::Result;
use handseal::{Home, Published};

use crate::{
    network::Remote,
    output::{self, say},
};

/// Whether a change is made when the gateway cannot be asked first.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Ordinary,
    Revocation,
}

impl Change {
    /// Runs `change`. In an owner's home that was given a gateway, it returns once that has logged it.
    pub(crate) fn make(
        self,
        home: &Home,
        remote: &Remote,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let socket = remote.is_given().then(|| remote.socket(home)).transpose()?;
        let is_revocation = matches!(self, Self::Revocation);
        if let ((), Some(published)) =
            home.change_keys_here_or_at(socket.as_ref(), is_revocation, change)?
        {
            say!("The gateway has logged it, and passes it on.")?;
            hint_at_log_key(published, &remote.address(home)?.url);
        }
        Ok(())
    }
}

pub(crate) fn hint_at_log_key(published: Published, url: &str) {
    if let Some(key) = published.unendorsed_log_key {
        output::remark("The gateway signs no checkpoints until you endorse its log key:");
        output::remark(format_args!("  handseal keys add --log --public {key} --gateway {url}"));
    }
}

/// Says how other homes learn of a change that no gateway was told of.
pub(crate) fn hint_at_others(remote: &Remote) -> std::io::Result<()> {
    if remote.is_given() {
        return Ok(());
    }
    say!(
        "Other homes learn of it by `handseal keys sync --gateway URL`, or by `keys export` and `keys import`."
    )
}
