# The image of every node, for ray_cluster.yaml and rayjob.yaml. Linted, and NOT LAUNCHED or built.
# From the repository's root: docker build --file cluster/Dockerfile .
# CUDA comes in torch's wheels, so a host needs only NVIDIA's driver.
FROM python:3.14-slim-bookworm

# nvcc needs g++; Ray's launcher, rsync and ssh; KubeRay's probes, wget.
# Debian drops a package's old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# No venv: the launcher's login shell resets PATH. nvcc is that of torch's CUDA, and stays in the
# image because its version is part of the kernels' cache key.
WORKDIR /opt/stylefnm
COPY requirements.txt ./
RUN pip install --no-cache-dir --requirement requirements.txt \
    'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.2.2'

COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY stylefnm_core stylefnm_core
COPY cluster cluster
COPY jobs jobs
COPY tune_spaces tune_spaces
# The launcher mounts the token as a file that only the host's first user, 1000, may read.
RUN pip install --no-cache-dir --no-deps --editable . \
    && useradd --uid 1000 --create-home --shell /bin/bash ray \
    && install --directory --owner ray --group ray . /home/ray/.ray

USER 1000
# `ray job stop` would kill a driver 3 s after SIGTERM, before its checkpoint is saved.
ENV HOME=/home/ray \
    XDG_CACHE_HOME=/home/ray/.cache \
    CUDA_HOME=/usr/local/lib/python3.14/site-packages/nvidia/cu13 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_JOB_STOP_WAIT_TIME_S=120 \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true

# A100, A10G, L4 and L40S, H100 and H200. Any other GPU builds its own on first use.
RUN python -c "from stylefnm_core.ops.build import library; \
print(*map(library, ['80', '86', '89', '90']))"

CMD ["bash"]
