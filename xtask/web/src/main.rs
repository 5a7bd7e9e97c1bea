//! Packs the verifier's WebAssembly module and its page into one file:
//! `handseal-web-pack MODULE NOTICES FOLDER`.

use std::{env, fs, path::PathBuf};

use anyhow::{Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::digest::{SHA256, digest};
use wasm_bindgen_cli_support::Bindgen;

const NAME: &str = "verify.html";
const PAGE: &str = include_str!("../../../crates/web/page/page.html");
const WORKER: &str = include_str!("../../../crates/web/page/worker.js");
const STYLE: &str = concat!(
    include_str!("../../../crates/report/templates/theme.css"),
    include_str!("../../../crates/report/templates/style.css"),
    include_str!("../../../crates/web/page/page.css"),
);
const SCRIPT: &str = concat!(
    include_str!("../../../crates/web/page/page.js"),
    "\nfunction startFilters() {\n",
    include_str!("../../../crates/report/templates/filter.js"),
    "}\n",
);

fn main() -> Result<()> {
    let [module, notices, folder] = &Vec::from_iter(env::args_os().skip(1).map(PathBuf::from))[..]
    else {
        bail!("run `cargo xtask web`");
    };
    let mut bound = Bindgen::new()
        .input_path(module)
        .no_modules(true)?
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate_output()?;
    let worker = format!("{}\n{WORKER}", bound.js());
    ensure!(!worker.contains("</script"), "the worker's text would end its element");
    let notices = fs::read_to_string(notices)?;
    ensure!(!notices.contains("</script"), "the notices would end their element");

    let mut page = PAGE.to_owned();
    for (name, text) in [
        ("version", env!("CARGO_PKG_VERSION")),
        ("policy", &policy()),
        ("style", STYLE),
        ("script", SCRIPT),
        ("worker", &worker),
        ("module", &STANDARD.encode(bound.wasm_mut().emit_wasm())),
        ("notices", &notices),
    ] {
        page = page.replacen(&["{{", name, "}}"].concat(), text, 1);
    }
    let hash = base16ct::lower::encode_string(digest(&SHA256, page.as_bytes()).as_ref());
    fs::create_dir_all(folder)?;
    fs::write(folder.join(NAME), page)?;
    // As `sha256sum --check` reads it.
    fs::write(folder.join(format!("{NAME}.sha256")), format!("{hash}  {NAME}\n"))?;
    println!("{hash}  {}", folder.join(NAME).display());
    Ok(())
}

/// Lets the page's own style, script and worker run, and nothing load or connect.
fn policy() -> String {
    let [style, script] =
        [STYLE, SCRIPT].map(|own| STANDARD.encode(digest(&SHA256, own.as_bytes())));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}' \
         'wasm-unsafe-eval'; worker-src blob:; base-uri 'none'; form-action 'none'"
    )
}
