"""The families of models, one file each. Each reads its `config.json` as an `Architecture` of the shared layers."""
