# One image for every role. From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg APP=path/to/app.py -t retinue-app .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/retinue && /opt/retinue/bin/pip install --no-cache-dir "/source[serve,telemetry]"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home retinue
COPY --from=build /opt/retinue /opt/retinue
ARG APP=examples/support_desk.py
COPY ${APP} /app/app.py
ENV PATH=/opt/retinue/bin:$PATH
ENV PYTHONPATH=/app
ENV PYTHONUNBUFFERED=1
ENV RETINUE_LOG_FORMAT=json
# A number, since Kubernetes cannot tell whether a name is root.
USER 10001
WORKDIR /home/retinue
ENTRYPOINT ["retinue"]
CMD ["worker", "app"]
