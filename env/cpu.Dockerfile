# docker build -f env/cpu.Dockerfile -t spritz:cpu .
FROM debian:12.11-slim

COPY env/debian.sh /opt/spritz/env/
RUN /opt/spritz/env/debian.sh && rm -rf /var/lib/apt/lists/*

# Leave this empty to take whichever build of PyTorch pip finds.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
WORKDIR /opt/spritz
COPY . .
RUN PIP_NO_CACHE_DIR=1 env/install.sh cpu

ENTRYPOINT ["scripts/reproduce.sh"]
