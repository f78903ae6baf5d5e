# Any glibc image whose python3 is 3.11 or later and has venv.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/coppice/bin:$PATH
WORKDIR /src
RUN python3 -m venv /opt/coppice
# Dependencies first, so that a change to the code reuses their layer. The lock also pins the
# development tools, so here it only constrains.
COPY pyproject.toml requirements.lock ./
RUN python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > needs.txt \
    && pip install --compile --only-binary :all: --requirement needs.txt --constraint requirements.lock
COPY . .
# Bytecode is compiled now, because a read-only root could not keep it.
RUN pip install --compile --no-deps .

# For Tilt: runs the code in /src, which its user may replace.
FROM build AS development
RUN chown -R 65532:65532 /src
ENV PYTHONPATH=/src/services:/src/clients PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["sh", "/src/tilt/supervise.sh", "coppice"]

FROM ${BASE}
# The official images leave out the standard library's bytecode, and every start would compile it again.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/coppice /opt/coppice
ENV PATH=/opt/coppice/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["coppice"]
