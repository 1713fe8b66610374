//! What a recording leaves for others to read.

use super::Lab;

#[test]
fn no_secret_of_the_command_line_is_stored() {
    let lab = Lab::new();
    let program =
        "env API_KEY=s3cr3t sh -c 'program start kernels=1' --token s3cr3t ftp://me:s3cr3t@host";
    lab.sh(&format!("cuwhy run -o t.sqlite --spool kept -- {program}")).expect_status(0);
    lab.sh("grep -r s3cr3t .").expect_status(1);
    assert!(lab.rows("SELECT command FROM info")[0].contains(r#""--token","***""#));
}

#[test]
fn a_spool_is_private_also_in_an_open_folder() {
    let lab = Lab::new();
    let run = "cuwhy run -o t.sqlite --spool open -- program start train=20";
    lab.sh(&format!("umask 022; mkdir open; {run}")).expect_status(0);
    let modes = lab.sh("stat -c %a open/*").stdout;
    assert_eq!(Vec::from_iter(modes.lines()), ["600"; 3]);
}
