use std::sync::Arc;

use object_store::memory::InMemory;
use roaring::RoaringTreemap;
use sandur_storage::{Location, Store};
use serde_json::json;

use super::*;
use crate::{Protocol, resolve};

#[test]
fn an_encoded_path_leads_back_to_its_file() {
    let (folder, path) = (Location::parse("s3://b/t").unwrap(), "p=a b%2F+#?:é/f-1.parquet");
    assert_eq!(encode_path(path), "p=a%20b%252F%2B%23%3F%3A%C3%A9/f-1.parquet");
    assert_eq!(encode_path_for_writers("d/p=a+b%2B*(:)/f"), "d/p=a+b%252B%2A(:)/f");
    assert_eq!(encode_path_for_writers("!$&'()+,;:@ #?[é"), "!$&'()+,;:@%20%23%3F%5B%C3%A9");
    assert_eq!(resolve(&folder, &encode_path(path)).unwrap(), folder.join(path).unwrap());
}

#[test]
fn a_protocol_lists_features_only_from_the_versions_that_have_them() {
    let written = |min_reader_version, min_writer_version| {
        let (reader_features, writer_features) = (Vec::new(), Vec::new());
        json!(Action::Protocol(Protocol {
            min_reader_version,
            min_writer_version,
            reader_features,
            writer_features
        }))
    };
    assert_eq!(written(1, 2), json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}));
    assert_eq!(
        written(1, 7)["protocol"],
        json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": []})
    );
    assert_eq!(written(3, 7)["protocol"]["readerFeatures"], json!([]));
}

#[tokio::test]
async fn each_vector_of_a_file_reads_back_by_its_descriptor() {
    let folder = Location::parse("s3://b/t").unwrap();
    let store = Store::new(folder.clone(), Arc::new(InMemory::new()));
    for prefix in ["", "_vectors"] {
        let mut writer = VectorFileWriter::new(prefix);
        let vectors = [RoaringTreemap::from_iter([0, 7, 1 << 33]), (0..100_000).collect()];
        let descriptors = vectors.each_ref().map(|positions| writer.add(positions).unwrap());
        let (path, content) = writer.finish();
        store.put(&folder.join(&path).unwrap(), content).await.unwrap();
        assert_eq!(descriptors[0].offset, Some(1));
        for (descriptor, positions) in descriptors.iter().zip(vectors) {
            assert_eq!(descriptor.read(&store, &folder, &folder).await.unwrap(), positions);
        }
    }
}
