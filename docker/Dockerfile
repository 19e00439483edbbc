# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t gpubound:cpu .
#   docker build -f docker/Dockerfile --target cuda -t gpubound:cuda .
# CUDA's libraries come as wheels and its driver from the host, so both images have one base.
# The Python version is that of .python-version.
ARG BASE=python:3.14-slim-bookworm

FROM ${BASE} AS python
RUN python3 -m venv /opt/venv \
    && useradd --uid 1000 gpubound \
    && install --directory --mode 1777 /cache /data
ENV PATH=/opt/venv/bin:$PATH

FROM python AS wheel
COPY pyproject.toml README.md LICENSE /source/
COPY gpubound /source/gpubound
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM python AS common
COPY --from=wheel /wheel /wheel
# The versions are those that pyproject.toml allows.
# hadolint ignore=DL3013
RUN wheel=$(ls /wheel/*.whl) && pip install --no-cache-dir "${wheel}[all]"
COPY bench/*.py /opt/bench/
# Everything that is cached or temporary goes to a volume, which any user can write to even when
# the root is read-only.
ENV HOME=/cache TMPDIR=/cache NUMBA_CACHE_DIR=/cache/numba
WORKDIR /data
ENTRYPOINT ["gpubound"]
CMD ["--help"]

FROM common AS cuda
# cu12 or cu13 for CuPy; add torch for Torch, as in cu13,torch.
ARG GPU_EXTRAS=cu12
# Triton builds its launcher for Torch with the C compiler.
# Debian keeps only the newest version of a package, so a pinned one would stop building.
# hadolint ignore=DL3008,DL3013
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && wheel=$(ls /wheel/*.whl) && pip install --no-cache-dir "${wheel}[${GPU_EXTRAS}]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /cache
USER 1000

FROM common AS cpu
VOLUME /cache
USER 1000
