FROM python:3.11-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential libldap-dev libmariadb-dev libsasl2-dev pkg-config
RUN python -m venv /opt/berth
COPY requirements.txt /source/
RUN /opt/berth/bin/pip install --no-cache-dir -r /source/requirements.txt
COPY . /source
RUN /opt/berth/bin/pip install --no-cache-dir -c /source/requirements.txt "/source[ldap,mysql,s3]"

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends libldap-2.5-0 libldap-common libmariadb3 mariadb-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/berth berth \
    && install -d -m 0700 -o berth -g berth /var/lib/berth
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH BERTH_HOME=/var/lib/berth PYTHONUNBUFFERED=1
USER 10001
EXPOSE 8000
CMD ["berth-admin", "serve", "--host=0.0.0.0"]
