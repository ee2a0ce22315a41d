PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/ready
# Python compiles the modules that are imported, which is much faster than letting pip compile all of torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint demo bench exhaustive gpu reference

$(READY): pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile torch==2.16.0 --editable '.[dev]'
	touch $@

test: lint
	$(BIN)/pytest -q -n auto --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check arrayctl tests
	$(BIN)/lint-imports
	$(MAKE) --jobs 2 types-linux types-win32

types-%: $(READY)
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

demo: $(READY)
	mkdir -p .demo
	$(BIN)/python -c "import numpy as np; r = np.random.default_rng(0); n = r.integers(0, 20, 10_000); \
	np.save('.demo/lengths.npy', n); np.save('.demo/values.npy', r.normal(0, 50, (n.sum(), 16)).astype('f4'))"
	$(BIN)/arrayctl cast .demo/values.npy --to int32 --force
	$(BIN)/arrayctl split .demo/lengths.npy -n 3 --values .demo/values.npy --to bfloat16 --force
	$(BIN)/arrayctl info .demo/values.int32.pt .demo/lengths.split3.pt --stats
	$(BIN)/arrayctl shard .demo/values.npy --lengths .demo/lengths.npy -n 4 --shuffle 0 --force
	$(BIN)/python -c "import arrayctl; dataset = arrayctl.ShardDataset('.demo/values.shards'); \
	batch = next(iter(arrayctl.BatchLoader(dataset, 32, shuffle=0, pad=True))); \
	print({key: tuple(tensor.shape) for key, tensor in batch.items()})"

bench: $(READY)
	$(BIN)/python -m tests.bench $(JOBS)

exhaustive: $(READY)
	$(BIN)/pytest -q -m exhaustive

gpu: $(READY)
	$(BIN)/python -c "import torch; print(torch.cuda.get_device_name())"
	$(BIN)/pytest -q -k cuda
	$(BIN)/python -m tests.bench 'cuda*'

reference: $(READY)
	$(BIN)/python -m tests.reference_page > docs/commands.md
