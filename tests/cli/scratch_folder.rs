//! trainit's scratch folder, when something clears it away or takes its place.

use crate::support::job;

#[test]
fn a_cleared_scratch_folder_fails_no_later_attempt() {
    let script = r#"set -e
        [ $TRAINIT_JOB_RESTART_COUNT = 1 ] || { rm -r "$TMPDIR"; exit 3; }
        touch -c "$TRAINIT_JOB_HEARTBEAT_FILE"; test -f "$TRAINIT_JOB_HEARTBEAT_FILE"
        . "$TRAINIT_JOB_ENV_FILE"; echo {} >"$TORCHELASTIC_ERROR_FILE""#;
    let job = job().file("scratch/keep", "").file("script", script);
    let job = job.clone().env("TMPDIR", job.path("scratch"));
    job.run("--nproc 1 --max-restarts 1 --env-file scratch/env sh script").succeeded();
}

#[test]
fn a_heartbeat_file_that_is_cleared_away_comes_back_within_the_attempt() {
    let script = r#"file=$TRAINIT_JOB_HEARTBEAT_FILE; rm -r "${file%/*}"
        until [ -f "$file" ]; do sleep 0.01; done"#;
    job().file("script", script).run("--hang-timeout 2s --start-timeout 1m sh script").succeeded();
}

#[test]
fn a_stranger_in_the_scratch_folders_place_is_left_alone() {
    let script = r#"folder=${TRAINIT_JOB_HEARTBEAT_FILE%/*}
        [ $TRAINIT_JOB_RESTART_COUNT = 1 ] && exec test -f "$TRAINIT_JOB_HEARTBEAT_FILE"
        rm -r "$folder"; ln -s "$PWD/other" "$folder"; exit 3"#;
    let job = job().file("other/error-0.json", "").file("script", script);
    job.run("--max-restarts 1 sh script").succeeded();
    assert_eq!(job.path("other").read_dir().unwrap().count(), 1);
}
