PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
UV ?= $(shell command -v uv || echo .venv-uv/bin/uv)
COMMA := ,
BIN := .venv/bin
MXNET_BIN := .venv-mxnet/bin
ZOO_BIN := .venv-zoo/bin
ZOO_REQUIREMENTS := tensorflow tf-keras "numpy<2.6" "transformers<5" --editable ".[all]"

# $(call install,DIRECTORY,PYTHON_VERSION,REQUIREMENTS). An environment that is broken, was moved or
# has another interpreter is created again. uv downloads an interpreter that is not installed.
define install
	@grep -qsF '$(CURDIR)/$(1)' $(1)/bin/activate \
		&& $(1)/bin/python -V 2>/dev/null | grep -qF 'Python $(2).' \
		|| { rm -rf $(1) && $(UV) venv --quiet --python $(2) $(1); }
	$(UV) pip install --quiet --compile-bytecode --python $(1) $(3)
endef

# $(call install_project,EXTRAS)
define install_project
	$(call install,.venv,$(PYTHON_VERSION),--editable ".[$(1)]")
	@$(BIN)/python -m compileall -q bridge
endef

.PHONY: demo test lint check-plain-install random-programs zoo check-zoo benchmark fuzz tables
.PHONY: uv test-environment

demo: uv
	$(call install_project,examples)
	$(BIN)/python examples/bert/from_onnx.py

test: test-environment
	$(BIN)/pytest -n 2 --dist loadfile

lint: uv
	$(call install_project,all$(COMMA)test$(COMMA)lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With no extras, on the newest Python and NumPy, for which some extras have no build yet.
check-plain-install: uv
	$(call install,.venv-plain,3.15,--upgrade --reinstall-package model-bridge .)
	cd examples/models && for model in saved_model model.onnx; do \
		../../.venv-plain/bin/model-bridge run $$model --inputs inputs.npz -o ../../.venv-plain/out.npz \
		&& ../../.venv-plain/bin/model-bridge convert $$model -o ../../.venv-plain/out.onnx || exit; \
	done

random-programs: test-environment
	$(BIN)/python -m tools.random_programs $(ARGS)

zoo: models/ready

check-zoo: zoo test-environment
	for backend in numpy onnxruntime xla iree tvm; do \
		$(BIN)/python tools/check_cases.py models/bert models/tf models/mxnet --backend $$backend || exit; \
	done

benchmark: zoo
	$(call install_project,all$(COMMA)test$(COMMA)benchmark)
	$(UV) pip uninstall --quiet --python .venv openvino-telemetry
	$(BIN)/python -m benchmarks models $(ARGS)

fuzz: uv
	$(call install_project,fuzz)
	$(BIN)/python tools/fuzz.py $(ARGS)

tables: test-environment
	$(BIN)/python tools/operator_tables.py > docs/operators.md

# The bootstrap runs outside the checkout, where .python-version does not redirect `python3`.
uv:
	@$(UV) --version >/dev/null 2>&1 || { \
		cd / && $(PYTHON) -m venv --clear '$(CURDIR)/.venv-uv' \
		&& '$(CURDIR)/.venv-uv/bin/python' -m pip install --quiet uv; }

# MXNet 1.9.1 imports only on Python 3.11 or older, with NumPy 1.23.
test-environment: uv
	$(call install_project,all$(COMMA)test)
	$(call install,.venv-mxnet,3.11,mxnet==1.9.1 numpy==1.23.5)

# Transformers 5 has no TensorFlow models, and Transformers 4 holds other libraries back, so the zoo
# has its own environment. GluonNLP is built from source, with a C compiler.
models/ready: | test-environment
	$(call install,.venv-zoo,$(PYTHON_VERSION),$(ZOO_REQUIREMENTS))
	$(UV) pip install --quiet --python .venv-mxnet cython "setuptools<80" wheel
	$(UV) pip install --quiet --python .venv-mxnet --no-build-isolation \
		numpy==1.23.5 gluonnlp==0.10.0 gluoncv==0.10.5.post0
	$(ZOO_BIN)/python tools/zoo/published_onnx.py models/bert
	$(ZOO_BIN)/python tools/zoo/bert_base_tf.py models/bert
	$(MXNET_BIN)/python tools/zoo/bert_base_mxnet.py models/bert
	$(ZOO_BIN)/python tools/zoo/tf_zoo.py models/tf
	$(MXNET_BIN)/python tools/zoo/mxnet_zoo.py models/mxnet
	$(ZOO_BIN)/python tools/zoo/tf_large.py models/tf-large
	touch $@
