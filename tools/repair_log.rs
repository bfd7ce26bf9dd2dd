//! `ringroad repair-log`: the operator's decision to give up what lies after damage in a log.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use ringroad::io::file::sync_path;
use ringroad::{log, server};

#[derive(clap::Args)]
pub struct Args {
    /// The partition's folder, such as ringroad-data/orders-0
    folder: PathBuf,
    /// Make the cut, after copying the segments that it touches into this new folder.
    /// Without this option nothing is cut
    #[arg(long, value_name = "FOLDER")]
    cut_and_keep_in: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let folder =
        args.folder.canonicalize().with_context(|| format!("cannot open {:?}", args.folder))?;
    ensure!(log::folder::is_partition(&folder), "{folder:?} is not a partition's folder");
    let data_folder = folder.parent().expect("a partition's folder has a name, and so a parent");
    let _lock = server::lock_data_folder(data_folder)?;

    if log::finish_swap(&folder).map_err(|error| anyhow!("{error}"))? {
        println!("Finished a compaction that was interrupted, as the node's next start would.");
    }
    let Some(damage) = log::find_damage(&folder).map_err(|error| anyhow!("{error}"))? else {
        println!("Every batch in {folder:?} is intact.");
        return Ok(ExitCode::SUCCESS);
    };
    println!("{damage}.");
    let Some(kept) = args.cut_and_keep_in else {
        println!(
            "Nothing was changed. To drop every record from offset {} on, and let new records take \
             those offsets, run again with --cut-and-keep-in FOLDER.",
            damage.offset
        );
        return Ok(ExitCode::FAILURE);
    };
    fs::create_dir(&kept).with_context(|| format!("cannot make {kept:?}"))?;
    for file in
        log::segment_files_from(&folder, damage.offset).map_err(|error| anyhow!("{error}"))?
    {
        let copy = kept.join(file.file_name().expect("a segment has a name"));
        let copied =
            fs::copy(&file, &copy).and_then(|_| sync_path(&copy)).and_then(|()| sync_path(&kept));
        copied.with_context(|| format!("cannot copy {file:?} to {copy:?}; nothing was cut"))?;
    }
    // Or the node would tell its cluster that it has lost nothing.
    server::void_evidence(data_folder)
        .with_context(|| format!("cannot write in {data_folder:?}"))?;
    let end = log::truncate(&folder, damage.offset).map_err(|error| anyhow!("{error}"))?;
    println!("The log now ends before offset {end}. The segments as they were are in {kept:?}.");
    Ok(ExitCode::SUCCESS)
}
