//! `handseal._native`: the library's calls, with JSON text for their results. The classes that
//! users see are in `../handseal`.

mod a2a;
mod call;
mod canonical;
mod client;
mod error;
mod evidence;
mod handoff;
mod home;
mod keys;
mod log;
mod partners;
mod signer;
mod snapshot;
mod text;
mod verdict;
mod witnesses;

use std::{ffi::OsString, io::Write};

use pyo3::prelude::*;

/// Runs the `handseal` command, and returns its exit status.
#[pyfunction]
fn run(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| {
        let exit = handseal_cli::run(args);
        // No Rust `main` returns here, to do it for us.
        let _ = std::io::stdout().flush();
        exit
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        a2a::{
            A2aClient, A2aClientCall, A2aServer, A2aServerCall, a2a_constants, a2a_is_final,
            a2a_paginate,
        },
        call::{pause, resume},
        canonical::canonical,
        client::{Client, Scope},
        evidence::{checkpoint, export, prove, prove_record, prune, verify_home, verify_paths},
        handoff::{check_open, read_token, record, reply, request, show, summaries},
        home::{Home, Session},
        keys::{
            join, keys_add, keys_approve, keys_export, keys_import, keys_list, keys_public,
            keys_revoke, keys_rotate, keys_sync, owners_list, owners_move, owners_pin,
            owners_rotate, owners_unpin,
        },
        log::{audit_tail, rules_check},
        partners::{
            org, org_bundle, org_name, org_renewer, partners_add, partners_import, partners_list,
            partners_refresh, partners_remove,
        },
        run,
        signer::Signer,
        snapshot::Snapshot,
        text::{agent_id, check_role_tokens, clean, role_token_texts},
        witnesses::{link_proof, vkey, witnesses_add, witnesses_list, witnesses_remove},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
