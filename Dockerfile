# Any Debian image whose `python` is 3.11, with `venv`.
ARG BASE=docker.io/library/python:3.11-slim

FROM $BASE AS source
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
ENV PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/moorage

FROM source AS build-holder
RUN /opt/moorage/bin/pip install --no-deps . \
    && /opt/moorage/bin/pip install -c constraints.txt aiohttp httptools lightkube nvidia-ml-py typer \
    && /opt/moorage/bin/pip uninstall --yes pip setuptools

# `--target holder`: only the libraries that `moorage holder` imports, as many nodes pull it.
FROM $BASE AS holder
COPY --from=build-holder /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["moorage"]
CMD ["holder"]

FROM source AS build
RUN /opt/moorage/bin/pip install -c constraints.txt .

FROM $BASE AS moorage
COPY --from=build /opt/moorage /opt/moorage
# Numba's cache is valid for one kind of processor, so ask for code that runs on all.
ENV PATH=/opt/moorage/bin:$PATH NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/var/cache/moorage PYTHONUNBUFFERED=1
# The cache is also tied to its sources' times, which an image keeps only to the second.
RUN find /opt/moorage -path '*/site-packages/moorage/*.py' -exec touch -d 2020-01-01 {} + \
    && python -m compileall -q /opt/moorage/lib/python3.11/site-packages/moorage \
    && NUMBA_CACHE_DIR=/opt/kernels python -c 'from moorage.engine.warmup import warm_up; warm_up()' \
    && chmod -R a+rX /opt/kernels \
    && install -d -o 65532 -g 65532 /var/cache/moorage
USER 65532:65532
# Numba reads only a cache that it can write to, so the compiled kernels are copied to one.
ENTRYPOINT ["sh", "-c", "[ -w $NUMBA_CACHE_DIR ] && cp -R /opt/kernels/. $NUMBA_CACHE_DIR; exec moorage \"$@\"", "moorage"]
CMD ["run", "--listen=:8080"]
