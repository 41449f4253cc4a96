# The full image has the C compiler that the record checks need to be fast.
FROM python:3.12 AS build
COPY . /source
RUN python -m venv /opt/ottla \
    && /opt/ottla/bin/pip install --no-cache-dir /source \
    && /opt/ottla/bin/python -c "import ottla.protocol.records._kernel"

FROM python:3.12-slim
COPY --from=build /opt/ottla /opt/ottla
RUN useradd --uid 1000 ottla && install -d -o ottla -g ottla /var/lib/ottla
USER ottla
ENV PATH=/opt/ottla/bin:$PATH
ENV KAFKA_LOG_DIRS=/var/lib/ottla
# Without KAFKA_LISTENERS, the broker listens on the advertised ports, on every interface.
ENV KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092
VOLUME /var/lib/ottla
EXPOSE 9092
ENTRYPOINT ["ottla"]
CMD ["serve"]
