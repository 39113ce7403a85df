# docker build -f env/cuda.Dockerfile -t spritz:cuda .
# CUDA's libraries come as Python packages, so the base image only has to bring in the driver.
FROM nvidia/cuda:13.0.1-base-ubuntu24.04

COPY env/debian.sh /opt/spritz/env/
RUN /opt/spritz/env/debian.sh && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/spritz
COPY . .
RUN PIP_NO_CACHE_DIR=1 env/install.sh cuda

ENTRYPOINT ["scripts/reproduce.sh"]
