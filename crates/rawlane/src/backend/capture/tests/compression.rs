use std::process::Command;

use super::*;

const TOOLS: [&str; 7] = [
    "gzip",
    "zstd",
    "zstd --no-check --long",
    "pzstd",
    "xz -0 --block-size=300000",
    "lz4 -B4 -BD",
    "lz4 -B4 --content-size",
];

fn compress(tool: &str, bytes: &[u8]) -> Vec<u8> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let mut words = tool.split(' ');
    let mut command = Command::new(words.next().unwrap());
    let output = command.args(words).arg("-c").arg(file.path()).output();
    let output = output.unwrap_or_else(|error| panic!("install {tool}: {error}"));
    assert!(output.status.success(), "{tool}");
    output.stdout
}

/// Payloads that compress to about half, and their capture.
fn stream(packets: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
    let mut rng = fastrand::Rng::with_seed(7);
    let payloads: Vec<Vec<u8>> = (0..packets)
        .map(|_| (0..1000).map(|_| rng.u8(..16)).collect())
        .collect();
    let frames: Vec<_> = payloads.iter().map(|bytes| ipv4(5000, bytes)).collect();
    (payloads, pcap(&frames))
}

#[test]
fn each_tool_s_files_are_read_whole_joined_or_cut() {
    let (payloads, file) = stream(800);
    for tool in TOOLS {
        let packed = compress(tool, &file);
        let needed = Capture::signature_len(&packed[..12]).min(packed.len());
        assert!(Capture::recognizes(&packed[..needed]), "{tool}");
        assert!(!Capture::recognizes(&compress(tool, b"some other file")));

        let (found, warnings) = read(from_file(&packed.repeat(2)));
        assert!(found == [&payloads[..], &payloads].concat(), "{tool}");
        assert_eq!(warnings, "");

        for (kept, least) in [(packed.len() / 2, 250), (packed.len() - 1, 650)] {
            let (found, warnings) = read(from_pipe(&packed[..kept]));
            assert!(payloads.starts_with(&found), "{tool}");
            assert!(found.len() >= least, "{tool}: {}", found.len());
            assert!(warnings.contains("cut short"), "{tool}: {warnings}");
        }
    }
}

#[test]
fn damage_under_compression_is_never_silent() {
    let (payloads, file) = stream(4);
    let mut rng = fastrand::Rng::with_seed(8);
    for tool in ["gzip", "zstd", "xz -0", "lz4 -B4"] {
        let (packed, mut errors) = (compress(tool, &file), 0);
        for _ in 0..200 {
            let mut damaged = packed.clone();
            damaged[rng.usize(..packed.len())] ^= 1 << rng.u8(..8);
            let outcome = Capture::from_reader(Cursor::new(damaged)).and_then(|mut capture| {
                let mut found = Vec::new();
                while let Some(payload) = capture.next_payload()? {
                    found.push(payload.to_vec());
                }
                Ok(found == payloads || capture.warnings().concat().contains("cut short"))
            });
            errors += usize::from(outcome.is_err());
            assert!(outcome.unwrap_or(true), "{tool}");
        }
        assert!(errors > 180, "{tool}: {errors}");
    }
}

#[test]
fn a_file_that_is_cut_in_its_first_block_is_not_called_empty() {
    let packed = compress("lz4", &stream(4).1);
    let cut = Cursor::new(packed[..packed.len() / 2].to_vec());
    let error = Capture::from_reader(cut).err().unwrap().to_string();
    assert!(error.contains("cut short"), "{error}");
}
