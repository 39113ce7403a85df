# docker build -f env/rocm.Dockerfile -t spritz:rocm .
FROM rocm/dev-ubuntu-24.04:7.2.3-complete

COPY env/debian.sh /opt/spritz/env/
RUN /opt/spritz/env/debian.sh && rm -rf /var/lib/apt/lists/*

ENV ROCM_PATH=/opt/rocm
WORKDIR /opt/spritz
COPY . .
RUN PIP_NO_CACHE_DIR=1 env/install.sh rocm

ENTRYPOINT ["scripts/reproduce.sh"]
