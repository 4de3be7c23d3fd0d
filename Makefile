VENV := .venv
TOOLS := .tools
IN_VENV := PATH="$(CURDIR)/$(VENV)/bin:$$PATH"
# Installs mostly wait for the network.
SIDE_BY_SIDE = +$(MAKE) --no-print-directory --jobs=6 --output-sync=target
DEBIAN_PACKAGES := python3 debian-archive-keyring g++ clang-22 lld-22 llvm-22 git openssl openssh-client unzip systemd slurmctld slurmd slurm-client munge iproute2 libslurm-dev libpmix-dev busybox-static squashfs-tools zstd pigz chromium fonts-dejavu-core binutils debootstrap eatmydata lintian rpm
VM_STAMP := $(TOOLS)/stamps/virtual_machine
TOOL_STAMPS := $(filter-out $(VM_STAMP),$(patsubst tools/install/%.sh,$(TOOLS)/stamps/%,$(wildcard tools/install/*.sh)))
CODE := $(wildcard gpuhealth tests tools benchmarks examples packaging)
DEMO_FAULT := sdc:gpu=3,unit=17,op=matrix-bf16,bit=0,rate=0.001

# The tests need Debian 12 and root, and run Python as another user, who cannot reach one under root's home.
# So there every target takes Debian's own, which is also a fifth faster than most builds.
DEBIAN_PYTHON := $(shell [ "$$(id -u)" = 0 ] && grep -qsx VERSION_CODENAME=bookworm /etc/os-release && echo /usr/bin/python3)
VENV_PYTHON = $(or $(PYTHON),$(DEBIAN_PYTHON),python3)

# A GPU node is often offline, and its own Python is the one that has PyTorch.
HARDWARE_NEEDS := import click, numpy, pytest, yaml
HARDWARE_PYTHON = $(or $(PYTHON),$(shell \
	python3 -c '$(HARDWARE_NEEDS)' 2> /dev/null || [ ! -x $(VENV)/bin/python ] \
	&& echo python3 || echo $(VENV)/bin/python))

.PHONY: help demo packages test test-platforms test-new-slurm test-vm virtual-machine test-quick test-hardware first-contact lint benchmark benchmark-agent benchmark-logs benchmark-prolog benchmark-containers benchmark-fleet pictures reference-pages metrics-page findings-page tools kernels debian-packages

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-20s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.has-package ## Find the one bad compute unit of a simulated MI300X node
	$(IN_VENV) gpuhealth simulate mi300x --fault $(DEMO_FAULT) -- gpuhealth diag -r 3; test $$? -eq 2

packages: $(VENV)/.has-package $(TOOLS)/stamps/package_runtime ## Build the .deb and .rpm files into dist/; see docs/install.md
	@bash tools/apt_install.sh binutils gcc libc6-dev rpm $(if $(SLURM_HEADERS),,libslurm-dev)
	$(IN_VENV) python packaging/linux/make_packages.py $(if $(SLURM_HEADERS),--slurm-headers "$(SLURM_HEADERS)") $(PACKAGE_OPTIONS) $(TOOLS)/package-runtime dist

# Four at a time on two cores, since many tests wait for a deadline.
test: ## Install what is needed and run every test that needs no GPU
	$(SIDE_BY_SIDE) $(VENV)/.has-dev tools
	$(IN_VENV) pytest -n 4 --dist worksteal -m "not hardware and not platforms"

test-platforms: ## Install what is needed and test on Slurm 24.11 with slurmdbd, and on cgroup v2 in a virtual machine
	+$(MAKE) --no-print-directory --keep-going --jobs=6 --output-sync=target test-new-slurm test-vm

test-new-slurm: $(VENV)/.has-dev tools
	$(IN_VENV) TEST_SLURM=24.11 pytest -n 3 --dist worksteal -m "(slurm or platforms) and not vm and not hardware"

test-vm: $(VENV)/.has-dev tools virtual-machine
	$(IN_VENV) tests/support/in-vm pytest tests/vm

virtual-machine: $(VM_STAMP)

test-quick: $(VENV)/.has-dev ## Run the tests that are fast and need no vendor software
	$(IN_VENV) pytest -n 4 --dist worksteal -m "not slow and not vendor and not hardware and not platforms"

test-hardware: ## Test on this machine's real GPUs, offline; PYTHON=... picks the interpreter
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(HARDWARE_PYTHON) -u -m pytest --confcutdir tests/hardware -s tests/hardware

first-contact: ## Record this machine's GPUs into one archive, offline; see docs/hardware.md
	@$(HARDWARE_PYTHON) -m tools.first_contact $(STAGE:%=--stage %) $(if $(WHEELS),--wheels "$(WHEELS)") $(if $(ARCHIVE),--archive "$(ARCHIVE)")

lint: $(VENV)/.has-dev ## Check style, types and the order of imports between folders
	$(IN_VENV) ruff check $(CODE)
	$(IN_VENV) ruff format --check $(CODE)
	$(IN_VENV) mypy --strict gpuhealth tools packaging/grafana packaging/linux
	$(IN_VENV) lint-imports

benchmark: $(VENV)/.has-dev ## Run the campaign of simulated faults
	$(IN_VENV) python benchmarks/sdc_campaign.py

benchmark-agent: $(VENV)/.has-dev ## Measure the agent's cost beside nvitop-exporter's
	$(IN_VENV) pip install --quiet --upgrade --target $(TOOLS)/nvitop nvitop-exporter==1.7.2
	$(IN_VENV) python benchmarks/agent_cost.py $(TOOLS)/nvitop

benchmark-logs: $(VENV)/.has-package ## Measure the speed and memory of `gpuhealth logs` on 1 GB
	$(IN_VENV) python benchmarks/log_speed.py

benchmark-prolog: $(VENV)/.has-package ## Measure a healthy prolog beside `python -c pass`
	$(IN_VENV) python benchmarks/prolog_cost.py

benchmark-containers: $(VENV)/.has-dev tools ## Measure a cold pull and a warm start under Slurm (root)
	$(IN_VENV) python benchmarks/pull_speed.py
	$(IN_VENV) python benchmarks/container_start.py

benchmark-fleet: $(VENV)/.has-dev tools ## Measure the report on 2,000 nodes, and status over 500 agents (root)
	$(IN_VENV) python benchmarks/fleet_report.py
	$(IN_VENV) python benchmarks/fleet_status.py

findings-page: $(VENV)/.has-package ## Write docs/findings.md from the catalogue and the kernel-log rules
	$(IN_VENV) python -m tools.findings_page > docs/findings.md.new && mv docs/findings.md.new docs/findings.md

pictures: $(VENV)/.has-dev debian-packages ## Draw the README's pictures
	$(IN_VENV) python -m tests.support.pictures

reference-pages: $(VENV)/.has-package ## Write docs/commands.md and docs/settings.md from the help texts
	$(IN_VENV) python -m tools.reference_pages

metrics-page: $(VENV)/.has-dev ## Write docs/metrics.md from the metric tables
	$(IN_VENV) python -m tools.metrics_page > docs/metrics.md.new && mv docs/metrics.md.new docs/metrics.md

tools: $(TOOL_STAMPS) ## Install the vendors' compilers, headers and libraries (Debian 12, x86-64)

kernels: $(VENV)/.has-package $(TOOLS)/stamps/nvidia_compiler ## Rebuild the committed kernel images
	$(IN_VENV) python -m tools.build_kernels

# Debian ships the part of Python that makes environments as a package of its own.
$(VENV)/bin/python:
	$(VENV_PYTHON) -c 'import ensurepip' 2> /dev/null || bash tools/apt_install.sh python3-venv
	$(VENV_PYTHON) -m venv $(VENV)

$(VENV)/.has-package: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet -e .
	@touch $@

$(VENV)/.has-dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet -e '.[dev]'
	@touch $@ $(VENV)/.has-package

debian-packages:
	@bash tools/apt_install.sh $(DEBIAN_PACKAGES)

# A rule of its own, so that `make packages` does not wait for the tests' compilers.
$(TOOLS)/stamps/package_runtime: tools/install/package_runtime.sh pyproject.toml $(addprefix packaging/linux/,constraints.txt runtime.py elf.py) | $(VENV)/bin/python
	$(IN_VENV) bash $< "$(CURDIR)/$(TOOLS)"
	@mkdir -p $(@D) && touch $@

$(TOOLS)/stamps/amd_smi: tools/install/amd_smi_libdrm.c
$(VM_STAMP): tools/install/virtual_machine_init

$(TOOLS)/stamps/%: tools/install/%.sh | $(VENV)/bin/python debian-packages
	$(IN_VENV) bash $< "$(CURDIR)/$(TOOLS)"
	@mkdir -p $(@D) && touch $@
