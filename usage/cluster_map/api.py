from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.pagination import numbered_page
from core.api.serializers import list_serializer
from core.api.views import APIView
from usage.cluster_map import serializers
from usage.cluster_map.sections import Selection
from usage.cluster_map.selectors import load_cluster_map, load_cluster_maps, sum_site
from usage.cluster_map.serializers import GroupsQuery, MapQuery, PagedQuery


class OverviewView(APIView):
    @extend_schema(
        operation_id="cluster_map_overview",
        parameters=[MapQuery],
        responses=list_serializer("MapOverview", serializers.MapCluster),
    )
    def get(self, request: Request) -> Response:
        """The caller's clusters, with the devices of each open type summed up by state."""
        return self.respond({"results": load_cluster_maps(caller(request), Selection(**self.validated_query()))})


class SiteView(APIView):
    @extend_schema(operation_id="cluster_map_site", parameters=[MapQuery], responses=serializers.MapSite)
    def get(self, request: Request) -> Response:
        """Each open device type, summed up over all the caller's clusters."""
        maps = load_cluster_maps(caller(request), Selection(**self.validated_query()))
        return self.respond(sum_site(maps))


class TypeListView(APIView):
    @extend_schema(operation_id="cluster_map_types", parameters=[MapQuery], responses=serializers.MapCluster)
    def get(self, request: Request, cluster: str) -> Response:
        """One cluster, with the devices of each open type summed up by state."""
        return self.respond(load_cluster_map(caller(request), cluster, Selection(**self.validated_query())))


class GroupListView(APIView):
    @extend_schema(operation_id="cluster_map_groups", parameters=[GroupsQuery], responses=serializers.MapGroupPage)
    def get(self, request: Request, cluster: str, type: str) -> Response:
        """The nodes of one device type, summed up for each value of a label."""
        query = GroupsQuery(data=request.query_params)
        found = load_cluster_map(caller(request), cluster, query.selection())
        section = found.section(type)
        label = query.validated_data.get("label") or section.default_label
        page = numbered_page(request, query.validated_data, section.groups(label) if label else [])
        about = {"freshness": found.freshness, "label": label, "labels": section.labels}
        return self.respond(page | about)


class NodeListView(APIView):
    @extend_schema(operation_id="cluster_map_nodes", parameters=[PagedQuery], responses=serializers.MapNodePage)
    def get(self, request: Request, cluster: str, type: str) -> Response:
        """The nodes of one device type, by name."""
        query = PagedQuery(data=request.query_params)
        found = load_cluster_map(caller(request), cluster, query.selection())
        section = found.section(type)
        page = numbered_page(request, query.validated_data, section.states)
        page["results"] = [section.build_entry(state) for state in page["results"]]
        return self.respond(page | {"freshness": found.freshness})


class NodeDetailView(APIView):
    @extend_schema(operation_id="cluster_map_node", responses=serializers.MapNodeDetail)
    def get(self, request: Request, cluster: str, node: str) -> Response:
        """One node, with the jobs of the caller's own projects. Everything else on it is only counted."""
        return self.respond(load_cluster_map(caller(request), cluster, Selection()).node(node))
