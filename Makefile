# Each target creates .venv and installs what it needs. Only Python 3.11 or later, pip and make are assumed.
PYTHON ?= python3
DEVICE ?= gpu
NOTEBOOKS ?= notebooks/*.ipynb
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 8
STANDALONE := --ignore=tests/libraries --ignore=tests/notebooks --ignore=tests/peers --ignore=tests/sharding
# Recipes find the ptxas of NVIDIA's wheel before any other.
export PATH := $(CURDIR)/.venv/cuda-tools:$(PATH)

.PHONY: help demo models notebook notebook-outputs test test-sweeps test-notebooks test-peers test-libraries test-mpi test-gpu test-ptx ptxas lint api-reference check-release bench bench-report bench-libraries bench-sparse bench-jacobians bench-scaling bench-production bench-ranks bench-gpu fuzz
# Two installs into one environment must not overlap.
.NOTPARALLEL:

help:
	@echo "make demo           train two networks on handwritten digits, and fit an ODE"
	@echo "make models         download ResNet-50 and GPT-2, and run them beside the transformers library"
	@echo "make notebook       open the notebooks in JupyterLab"
	@echo "make notebook-outputs  run the notebooks, and save their outputs (needs Graphviz for the pictures)"
	@echo "make test           run the tests that need neither JAX nor PyTorch, except the sweeps"
	@echo "make test-sweeps    run those: every dtype, target and vector width, accuracy, and huge inputs"
	@echo "make test-notebooks  install JAX's libraries, run the notebooks, and test tracejit in an IPython kernel"
	@echo "make test-peers     install JAX and PyTorch, and run the tests that compare against them"
	@echo "make test-libraries  install JAX's libraries, and run a job in each on JAX and on tracejit"
	@echo "make test-mpi       install MPI, and run the tests of sharding on up to 4 ranks of this machine"
	@echo "make test-gpu       run the GPU back end's tests on an NVIDIA GPU (DEVICE=gpu:1 picks another)"
	@echo "make test-ptx       assemble every kernel of the GPU tests for sm_75, sm_80 and sm_90"
	@echo "make ptxas          install NVIDIA's assembler, with which every later run of the tests checks the PTX"
	@echo "make lint           check style, types and the layers of imports"
	@echo "make api-reference  write docs/api from the docstrings"
	@echo "make check-release  build the wheel, and install it in clean environments (ARGS='python3.11 python3.13')"
	@echo "make bench          time tracejit beside its peers (ARGS='softmax --engines tracejit,jax')"
	@echo "make bench-report   run the benchmark three times, and write its figures into the README and the manual"
	@echo "make bench-libraries  time programs in Diffrax, NumPyro, Flax and others on JAX and on tracejit (ARGS=--report)"
	@echo "make bench-sparse   time sparse matrix multiplications beside SciPy, JAX and PyTorch (ARGS='--threads 1')"
	@echo "make bench-jacobians  time the sparse Jacobian of a stencil, in evaluations of the stencil"
	@echo "make bench-scaling  measure threads, peak memory, long programs and start-up"
	@echo "make bench-production  measure what the disk cache saves, and whether memory stays flat"
	@echo "make bench-ranks    train a network on 2 MPI ranks beside 1"
	@echo "make bench-gpu      install JAX and PyTorch for CUDA, and time tracejit beside them on a GPU"
	@echo "make fuzz           check 20,000 random programs, and damaged files (ARGS='--first 500 --programs 100 --processes 1')"

demo: .venv/installed-demo
	$(BIN)/python examples/digits.py
	$(BIN)/python examples/convnet.py
	$(BIN)/python examples/fit_ode.py

models: .venv/installed-examples
	$(BIN)/python examples/resnet.py
	$(BIN)/python examples/gpt2.py

notebook: .venv/installed-notebook
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/1-tour.ipynb $(ARGS)

notebook-outputs: .venv/installed-notebook .venv/installed-libraries
	@command -v dot >/dev/null || { echo "Install Graphviz first, or the saved pictures would be lost."; exit 1; }
	TRACEJIT_DEVICE=cpu $(BIN)/jupyter nbconvert --to notebook --execute --inplace \
		--ExecutePreprocessor.record_timing=False --CoalesceStreamsPreprocessor.enabled=True $(NOTEBOOKS)

# Many tests start Python, which under PYTHONDONTWRITEBYTECODE would compile the package each time.
test: .venv/installed-test
	$(BIN)/python -m compileall -q tracejit
	$(PYTEST) $(STANDALONE) -m "not sweep" $(ARGS)

test-sweeps: .venv/installed-test
	$(PYTEST) $(STANDALONE) -m sweep $(ARGS)

test-notebooks: .venv/installed-test .venv/installed-notebook .venv/installed-libraries
	$(BIN)/python -m pytest tests/notebooks $(ARGS)

test-peers: .venv/installed-test .venv/installed-peers
	$(PYTEST) tests/peers $(ARGS)

test-libraries: .venv/installed-test .venv/installed-libraries
	$(PYTEST) tests/libraries $(ARGS)

test-mpi: .venv/installed-test .venv/installed-test-mpi
	$(BIN)/python -m pytest tests/sharding $(ARGS)

test-gpu: .venv/installed-test .venv/installed-cuda
	$(BIN)/python -m pytest tests/gpu_nvptx --device $(DEVICE) $(ARGS)

test-ptx: .venv/installed-test ptxas
	$(PYTEST) tests/gpu_nvptx --every-target $(ARGS)

ptxas: .venv/installed-ptxas
	mkdir -p .venv/cuda-tools
	ln -sf "$$($(BIN)/python -c 'from importlib.metadata import files; \
		print(*[x.locate() for x in files("nvidia-cuda-nvcc") if x.name == "ptxas"])')" .venv/cuda-tools/ptxas
	.venv/cuda-tools/ptxas --version

api-reference: .venv/installed-test
	$(BIN)/python scripts/api_reference.py

check-release: .venv/installed-dist
	$(BIN)/python scripts/check_release.py $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-peers
	$(BIN)/python benchmarks/run.py $(ARGS)
	$(if $(strip $(ARGS)),,$(BIN)/python -m benchmarks.sparse)

bench-report: .venv/installed-peers
	mkdir -p build
	for run in 1 2 3; do $(BIN)/python benchmarks/run.py --json build/figures-$$run.json || exit 1; done
	$(BIN)/python benchmarks/report.py build/figures-[123].json

bench-libraries: .venv/installed-libraries
	$(BIN)/python benchmarks/libraries.py $(ARGS)

bench-sparse: .venv/installed-peers
	$(BIN)/python -m benchmarks.sparse $(ARGS)

bench-jacobians: .venv/installed-test
	$(BIN)/python -m benchmarks.jacobians $(ARGS)

bench-scaling: .venv/installed-peers
	$(BIN)/python benchmarks/scaling.py $(ARGS)

bench-production: .venv/installed-test
	$(BIN)/python benchmarks/production.py $(ARGS)

bench-ranks: .venv/installed-test-mpi
	$(BIN)/python benchmarks/ranks.py

bench-gpu: .venv/installed-cuda .venv/installed-peers .venv/installed-jax-cuda
	$(BIN)/python -m benchmarks.gpu $(ARGS)

fuzz: .venv/installed-test
	$(BIN)/python -m tests.fuzz $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# JAX reaches a GPU through a plug-in. PyTorch's Linux wheels already do.
JAX_CUDA ?= cuda13
.venv/installed-jax-cuda: .venv/installed-peers
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'jax[$(JAX_CUDA)]'
	@touch $@

# One stamp for each extra in pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
