# One image for every daemon and command. See docs/containers.md.
FROM python:3.11-slim-bookworm AS build
# Topologies without requirements of their own run in this environment.
ARG EXTRAS=postgres,sql,kafka,files,examples
WORKDIR /usr/src/squall
COPY . .
RUN python3 -m venv /opt/squall && /opt/squall/bin/pip install --no-cache-dir ".[$EXTRAS]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/squall squall
COPY --from=build /opt/squall /opt/squall
ENV PATH=/opt/squall/bin:$PATH
ENV HOME=/var/lib/squall
ENV SQUALL_CONF_STORM_LOCAL_DIR=/var/lib/squall
ENV SQUALL_CONF_SUPERVISOR_STOP_DRAIN_SECS=60
USER 10001:10001
WORKDIR /var/lib/squall
VOLUME /var/lib/squall
ENTRYPOINT ["squall"]
CMD ["--help"]
