"""Google Cloud Storage, behind `tfrl.storage`. Nothing of Google's is imported until a `gs://` path is used."""
